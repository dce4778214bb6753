"""Adds up the processes' memory by label."""

from collections.abc import Callable, Hashable, Iterable

from nvtxbridge.report.model.process import Allocations, Memory


def _summed(entries: Iterable[Allocations], identity: Callable[[Allocations], Hashable]) -> list[Allocations]:
    """A sum has the site that leaked most, or else allocated most often."""
    found: dict[Hashable, Allocations] = {}
    for new in sorted(entries, key=lambda entry: (-entry.leaked_bytes, -entry.times, -entry.at_peak_bytes)):
        old = found.setdefault(identity(new), new)
        if old is not new:
            sums = (own + other for own, other in zip(old[1:5], new[1:5], strict=True))
            found[identity(new)] = Allocations._make((new.label, *sums, old.site or new.site))
    return sorted(found.values(), key=lambda entry: (-entry.at_peak_bytes, entry.label))


def of_space(space: str, entries: list[Allocations], rank: int | None = None) -> Memory:
    labels, sites = _summed(entries, lambda entry: entry.label), _summed(entries, lambda e: (e.label, e.site))
    return Memory(space, sum(entry.at_peak_bytes for entry in entries), labels, sites, rank)


def merged(one: Memory, other: Memory) -> Memory:
    """Counts and leaks add up. The peak is that of the process which had the highest."""
    low, high = sorted((other, one), key=lambda memory: memory.peak_bytes)
    return of_space(high.space, [*high.sites, *(entry._replace(at_peak_bytes=0) for entry in low.sites)], high.rank)
