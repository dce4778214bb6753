"""What the analysis says of one run. The writers only put it into words."""

from dataclasses import dataclass, field
from typing import NamedTuple

from nvtxbridge.report.model.process import Gap


class Finding(NamedTuple):
    code: str
    name: str
    text: str
    """The evidence, and then the usual remedy."""
    cost_ns: int | None
    """About how much time one process would save. None for a fault that costs no time."""
    file: str | None = None
    line: int | None = None
    saving: float | None = None
    """The part of a step, or without a loop of the run, that the fix would save at most."""
    rank: int | None = None
    """The one at fault."""


class Breakdown(NamedTuple):
    """Host times, added up over the main processes. Threads may overlap, and then they exceed the wall time."""

    activities: dict[str, int]
    unmarked_ns: int | None = None
    between_ns: int | None = None
    """Inside regions, but in none of the activities."""


class Unevenness(NamedTuple):
    """Why the slowest rank is slower than the others, and where they wait for it."""

    launches: dict[int, int]
    """By rank. It is empty if the work is that of regions."""
    waiting_ranks: list[int]
    waiting_place: str | None


@dataclass
class Diagnosis:
    findings: list[Finding] = field(default_factory=list)
    host_time: Breakdown = field(default_factory=lambda: Breakdown({}))
    gaps: list[Gap] = field(default_factory=list)
    """Of the slowest process, longest first."""
    unevenness: Unevenness | None = None
