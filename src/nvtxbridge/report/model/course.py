"""The lengths of a loop's steps over the run, in a size that does not grow with their number."""

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from nvtxbridge.report.model.steps import Place

MOST_STRETCHES = 256


class Course(NamedTuple):
    """Each array has an entry for a stretch of steps. In a short run, a stretch is one step."""

    first: int
    last: int
    each: int
    """How many steps a stretch has."""
    communication_ns: int
    """Of all steps. Like `parts`, it still includes the waits for other ranks."""
    steps: Any
    total_ns: Any
    slow_steps: Any
    """These three are added up over the processes."""
    slowest: Any
    """The number of the stretch's slowest step."""
    processes: Any
    """In how many processes that step is the slowest."""
    slowest_ns: Any
    parts: "dict[Place, Any]"
    """These two are of that step, added up over those processes."""

    def plus(self, other: "Course") -> "Course | None":
        """None if the two have different stretches."""
        if (self.first, self.each) != (other.first, other.each):
            return None
        import numpy as np  # late: a report from totals needs none

        size = max(len(self.steps), len(other.steps))

        def padded(values: Any, fill: int = 0) -> Any:
            return values if len(values) == size else np.pad(values, (0, size - len(values)), constant_values=fill)

        # A step may have no length, and must still count as longer than none.
        own_ns, their_ns = (padded(course.slowest_ns / course.processes, -1) for course in (self, other))
        is_same, is_longer = padded(self.slowest) == padded(other.slowest), own_ns >= their_ns
        keeps_own, keeps_theirs = is_same | is_longer, is_same | ~is_longer
        parts = {place: padded(ns) * keeps_own for place, ns in self.parts.items()}
        for place, ns in other.parts.items():
            parts[place] = parts.get(place, 0) + padded(ns) * keeps_theirs
        return self._replace(
            last=max(self.last, other.last),
            communication_ns=self.communication_ns + other.communication_ns,
            steps=padded(self.steps) + padded(other.steps),
            total_ns=padded(self.total_ns) + padded(other.total_ns),
            slow_steps=padded(self.slow_steps) + padded(other.slow_steps),
            slowest=np.where(is_longer, padded(self.slowest), padded(other.slowest)),
            processes=padded(self.processes) * keeps_own + padded(other.processes) * keeps_theirs,
            slowest_ns=padded(self.slowest_ns) * keeps_own + padded(other.slowest_ns) * keeps_theirs,
            parts=parts,
        )
