"""From the command line's words to a verb's options. Only the verb that runs is imported."""

import argparse
import importlib
from collections.abc import Iterable

_MODULES = {
    "record": "record",
    "nsys": "launch",
    "ncu": "launch",
    "capture": "capture",
    "report": "report",
    "diff": "diff",
    "demangle": "demangle",
    "path": "env",
    "env": "env",
    "which": "which",
    "doctor": "doctor",
    "completion": "completion",
}
LAUNCHERS = ("record", "nsys", "ncu")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"nvtxbridge {version('nvtxbridge')}")
        parser.exit()


def make_parser(names: Iterable[str] = _MODULES) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="nvtxbridge", description="Readable kernel names in NVIDIA Nsight.")
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    verbs = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in dict.fromkeys(_MODULES[name] for name in names):
        importlib.import_module(f"nvtxbridge.cli.{module}").add_parser(verbs)
    parser.set_defaults(verb_parsers=verbs.choices)
    return parser


def parse(words: list[str]) -> argparse.Namespace:
    verb = words[0] if words else ""
    options = argparse.Namespace()
    if verb in LAUNCHERS:
        from nvtxbridge.cli import splitting

        own, options.profiler_options, options.command = splitting.split(verb, words[1:])
        words = [verb, *own]
    return make_parser([verb] if verb in _MODULES else _MODULES).parse_args(words, options)
