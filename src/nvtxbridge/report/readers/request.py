"""What a reader is asked for."""

import re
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
    skip_frames: re.Pattern[str] | None = None
    """The files and functions that are wrappers. Without it, wrappers are recognised."""
    exports: Exports = field(default_factory=Exports)
