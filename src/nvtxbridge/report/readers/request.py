"""What a reader is asked for."""

from dataclasses import dataclass, field

from nvtxbridge.report.model.process import Since
from nvtxbridge.report.model.steps import Choice
from nvtxbridge.report.readers.nsys.conversion import Exports


@dataclass
class Request:
    by: str = "name"
    since: Since | None = None
    instructions: bool = True
    """Whether to read what Nsight Compute counted for each instruction, which is slow."""
    steps: Choice = field(default_factory=Choice)
    exports: Exports = field(default_factory=Exports)
