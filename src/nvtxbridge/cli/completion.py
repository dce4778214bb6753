import argparse

from nvtxbridge.cli import common, parsing

_FILE_ARGUMENTS = ("paths", "old", "new", "output", "merge", "program", "command")


def add_parser(verbs: common.Verbs) -> None:
    parser = common.add_verb(verbs, "completion", run, "print a shell's completion script")
    parser.add_argument("shell", choices=("bash", "zsh", "tcsh"))


def run(options: argparse.Namespace) -> int:
    import shtab

    root = parsing.make_parser()
    for verb, parser in root.get_default("verb_parsers").items():
        if verb in parsing.LAUNCHERS:  # their command is split off before argparse sees it
            parser.add_argument("command", nargs="*")
        for action in parser._actions:
            if action.dest in _FILE_ARGUMENTS:
                action.complete = shtab.FILE
            if action.choices:  # shtab before 1.14.1 takes a dict of choices for subcommands
                action.choices = list(action.choices)
    print(shtab.complete(root, options.shell))
    return 0
