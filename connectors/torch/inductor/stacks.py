"""The stack traces of graph nodes, which PyTorch keeps as text."""

import re
from typing import NamedTuple

_FRAME = re.compile(r'^ *File "(.+)", line (\d+), in (.+)\n?((?:(?! *File ").*\n?)*)', re.MULTILINE)
_RESUMED = re.compile(r"(?:torch_dynamo_resume_in_)+(.+?)(?:_at_\d+)+$")


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    text: str  # the source, and on a line below it the marks under the expression


def unresumed(function: str) -> str:
    """Without what Dynamo adds to the name of the part after a graph break."""
    return _RESUMED.sub(r"\1", function)


def frames_of(trace: str) -> tuple[Frame, ...]:
    """Innermost first."""
    found = _FRAME.findall(trace)
    return tuple(Frame(file, int(line), unresumed(name), text.strip()) for file, line, name, text in reversed(found))


def statement(function: str, text: str) -> tuple[str, str]:
    """What identifies a line wherever it has moved."""
    return unresumed(function), text.partition("\n")[0].strip()


def expression(stack: tuple[Frame, ...]) -> tuple[tuple[str, str], ...]:
    """The same for one call on that line, together with its callers."""
    return tuple((frame.function, frame.text) for frame in stack)
