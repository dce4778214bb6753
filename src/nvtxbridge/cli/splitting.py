"""Divides a launcher's words into its own options, the profiler's, and the program's command."""

import shutil
from typing import NamedTuple

from nvtxbridge import _native
from nvtxbridge._messages import Error
from nvtxbridge.nsight.commands import BOOLEANS, NCU, NSYS, PROFILERS, Profiler


class Words(NamedTuple):
    own: list[str]
    profiler: list[str]
    command: list[str]


def _own_options(profiler: Profiler | None) -> tuple[set[str], set[str], set[str]]:
    """Those with a value, those with an optional true or false, and those with neither."""
    with_value = {"-o", "--output", "--steps"} | {
        f"--{setting.name}" for setting in _native.settings() if setting.argument
    }
    with_boolean = {f"--{setting.name}" for setting in _native.settings() if not setting.argument}
    switches = {"-h", "--help"}
    if profiler is not NCU:
        with_value.add("--repeat")
    if profiler:
        with_value |= {"--region", "--ranks", "--kernel", "--skip", "--count"}
        with_boolean |= {"-f", "--force-overwrite"}
        switches |= {"--dry-run", "--open"}
    if profiler is NCU:
        with_value |= {"--export", "--top"}
        switches.add("--inside")
    elif profiler is NSYS:
        switches |= {"--metrics", "--on-demand"}
    return with_value, with_boolean, switches


def _divide(words: list[str], profiler: Profiler | None) -> Words:
    with_value, with_boolean, switches = _own_options(profiler)
    own: list[str] = []
    handed_on: list[str] = []
    rest = list(words)
    unknown = None

    def with_optional(word: str, values: tuple[str, ...]) -> str:
        # The last word is the program, which may be called `true`.
        takes_next = "=" not in word and len(rest) > 1 and rest[0].lower() in values
        return f"{word}={rest.pop(0)}" if takes_next else word

    while rest and rest[0] != "--" and (rest[0].startswith("-") or unknown):
        word = rest.pop(0)
        name, equals, _ = word.partition("=")
        has_value = bool(equals) or (
            word[:2] in with_value | (profiler.with_value if profiler else set()) and len(word) > 2
        )
        if name in with_value or word[:2] in with_value:
            own.append(f"{word}={rest.pop(0)}" if rest and not has_value else word)
        elif name in with_boolean:
            own.append(with_optional(word, BOOLEANS))
        elif name in switches or profiler is None:
            own.append(word)  # argparse refuses an unknown one
        elif name in profiler.with_optional:
            handed_on.append(with_optional("--start-later" if word == "-Y" else word, profiler.with_optional[name]))
        elif name in profiler.with_value and not has_value and rest:
            handed_on += [word, rest.pop(0)]
        else:
            handed_on.append(word)
            if not has_value and name not in profiler.switches and word.startswith("-"):
                unknown = word
    if unknown and not rest:
        raise Error(f"cannot tell whether {unknown} takes a value; put -- before the program")
    return Words(own, handed_on, rest[1:] if rest[:1] == ["--"] else rest)


def split(verb: str, words: list[str]) -> Words:
    profiler = PROFILERS.get(verb)
    first = _divide(words, profiler)
    if profiler is NSYS and first.command[:1] == ["profile"] and not shutil.which("profile"):  # nsys's verb, by habit
        more = _divide(first.command[1:], profiler)
        return Words(first.own + more.own, first.profiler + more.profiler, more.command)
    return first
