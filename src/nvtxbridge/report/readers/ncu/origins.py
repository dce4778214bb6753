"""The lines of Python files that a generated source came from. CuPy's connector writes them into its last line."""

import contextlib
import json

from nvtxbridge._messages import DAMAGED
from nvtxbridge.report.model.keys import Site

_MARK = "// nvtxbridge origins: "


def of(lines: list[str]) -> dict[int, tuple[Site, str]]:
    """By the number of the generated line: the line that holds it, and the text of that."""
    last = next(filter(None, reversed(lines)), "")
    if last.startswith(_MARK):
        with contextlib.suppress(*DAMAGED):
            found = json.loads(last.removeprefix(_MARK)).items()
            return {int(number): (Site(str(file), int(line), ""), str(text)) for number, (file, line, text) in found}
    return {}
