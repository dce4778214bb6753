"""Adds up the processes' memory by label."""

from collections.abc import Iterable

from nvtxbridge.report.model.process import Allocations, Memory


def by_label(entries: Iterable[Allocations]) -> list[Allocations]:
    """Each label once, with the site that allocated most often."""
    found: dict[str, Allocations] = {}
    for new in sorted(entries, key=lambda entry: (-entry.leaked_bytes, -entry.times, -entry.at_peak_bytes)):
        old = found.setdefault(new.label, new)
        if old is not new:
            sums = (own + other for own, other in zip(old[1:5], new[1:5], strict=True))
            found[new.label] = Allocations._make((new.label, *sums, old.site or new.site))
    return sorted(found.values(), key=lambda entry: (-entry.at_peak_bytes, entry.label))


def merged(one: Memory, other: Memory) -> Memory:
    """Counts and leaks add up. The peak is that of the process which had the highest."""
    low, high = sorted((other, one), key=lambda memory: memory.peak_bytes)
    return high._replace(labels=by_label([*high.labels, *(entry._replace(at_peak_bytes=0) for entry in low.labels)]))
