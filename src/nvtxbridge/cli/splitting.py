"""Divides a launcher's words into its own options, the profiler's, and the program's command."""

from typing import NamedTuple

from nvtxbridge import _native
from nvtxbridge._messages import Error
from nvtxbridge.nsight.commands import Profiler

BOOLEANS = ("false", "true", "off", "on", "no", "yes", "0", "1")  # in pairs: false, then true


class Words(NamedTuple):
    own: list[str]
    profiler: list[str]
    command: list[str]


def divide(words: list[str], with_value: set[str], switches: set[str], profiler: Profiler | None) -> Words:
    with_value = with_value | {f"--{setting.name}" for setting in _native.settings() if setting.argument}
    with_boolean = {f"--{setting.name}" for setting in _native.settings() if not setting.argument}
    with_boolean |= {"-f", "--force-overwrite"} if profiler else set()
    own: list[str] = []
    handed_on: list[str] = []
    rest = list(words)
    unknown = None
    while rest and rest[0] != "--" and (rest[0].startswith("-") or unknown):
        word = rest.pop(0)
        name, equals, _ = word.partition("=")
        has_value = bool(equals) or (
            word[:2] in with_value | (profiler.with_value if profiler else set()) and len(word) > 2
        )
        if name in with_value or word[:2] in with_value:
            own.append(f"{word}={rest.pop(0)}" if rest and not has_value else word)
        elif name in with_boolean:
            # The last word is the program, which may be called `true`.
            takes_next = not equals and len(rest) > 1 and rest[0].lower() in BOOLEANS
            own.append(f"{word}={rest.pop(0)}" if takes_next else word)
        elif name in switches or profiler is None:
            own.append(word)  # argparse refuses an unknown one
        elif name in profiler.with_value and not has_value and rest:
            handed_on += [word, rest.pop(0)]
        else:
            handed_on.append(word)
            if not has_value and name not in profiler.switches and word.startswith("-"):
                unknown = word
    if unknown and not rest:
        raise Error(f"cannot tell whether {unknown} takes a value; put -- before the program")
    return Words(own, handed_on, rest[1:] if rest[:1] == ["--"] else rest)
