import argparse

from nvtxbridge.cli import common

_FILE_ARGUMENTS = ("paths", "old", "new", "output", "merge", "program", "command")


def add_parser(verbs: common.Verbs) -> None:
    parser = common.add_verb(verbs, "completion", run, "print a shell's completion script")
    parser.add_argument("shell", choices=("bash", "zsh", "tcsh"))
    parser.set_defaults(verb_parsers=verbs.choices)


def run(options: argparse.Namespace) -> int:
    import shtab

    for verb, parser in options.verb_parsers.items():
        if verb in ("record", "nsys", "ncu"):  # their command is split off before argparse sees it
            parser.add_argument("command", nargs="*")
        for action in parser._actions:
            if action.dest in _FILE_ARGUMENTS:
                action.complete = shtab.FILE
    print(shtab.complete(options.root_parser, options.shell))
    return 0
