"""Two runs, name by name."""

from dataclasses import dataclass

from nvtxbridge._messages import Error
from nvtxbridge.report.model.report import Report, Row


@dataclass(frozen=True)
class Change:
    """One name's total time in two runs, as the mean over their ranks."""

    name: str
    kind: str
    clock: str
    """`gpu` where both runs have GPU times and the name has some, else `host`."""
    old_ns: float | None
    """None for a name that is new."""
    new_ns: float | None
    """None for a name that has vanished."""
    share: float
    """The name's part of its run's time, in the run where that is larger."""

    @property
    def percent(self) -> float | None:
        return 100 * (self.new_ns / self.old_ns - 1) if self.old_ns and self.new_ns is not None else None

    def is_regression(self, over_percent: float, small_percent: float = 1.0) -> bool:
        """A new name is one too. Names below `small_percent` of both runs never are."""
        grew = (self.new_ns or 0) > (self.old_ns or 0) * (1 + over_percent / 100)
        return grew and 100 * self.share >= small_percent


class _Run:
    def __init__(self, report: Report, other: Report) -> None:
        self.rows = {(row.name, row.kind): row for row in report.rows if row.kind != "mark"}
        if other.from_bridge and not report.from_bridge:  # another tool's kinds are only guessed
            kinds = {row.name: row.kind for row in reversed(other.rows) if row.kind != "mark"}
            for name, kind in list(self.rows):
                if (name, kinds.get(name, kind)) not in self.rows:
                    self.rows[name, kinds[name]] = self.rows.pop((name, kind))
        self._ranks = max(len(report.ranks), 1)
        tops = report.tree.children.values()
        self._whole = {
            "gpu": report.device_ns,
            "host": report.tree.extent_ns or sum(node.extent_ns for node in tops),
        }

    def measure(self, row: Row | None, clock: str) -> tuple[float | None, float]:
        if row is None:
            return None, 0.0
        time = row.device_ns if clock == "gpu" else row.total_ns or 0
        return time / self._ranks, time / max(self._whole[clock], time) if time else 0.0


def diff(old: Report, new: Report) -> list[Change]:
    """The change of each name, the greatest first."""
    both_gpu = old.has_gpu_times and new.has_gpu_times
    both_host = old.has_host_times and new.has_host_times
    if old.rows and new.rows and not both_gpu and not both_host:
        raise Error("one run has only host times and the other only GPU times, so nothing can be compared")
    before, after = _Run(old, new), _Run(new, old)
    changes = []
    for name, kind in before.rows | after.rows:
        rows = before.rows.get((name, kind)), after.rows.get((name, kind))
        on_gpu = both_gpu and (not both_host or any(row and row.device_ns for row in rows))
        clock = "gpu" if on_gpu else "host"
        (old_ns, old_share), (new_ns, new_share) = before.measure(rows[0], clock), after.measure(rows[1], clock)
        changes.append(Change(name, kind, clock, old_ns, new_ns, max(old_share, new_share)))
    return sorted(changes, key=lambda change: (-abs((change.old_ns or 0) - (change.new_ns or 0)), change.name))
