"""The command line as a whole."""

import re
import sys

import pytest

from support import cli, run


def modules_after(*words):
    source = f"import sys; from nvtxbridge.cli import main; main({list(words)}); print(*sys.modules)"
    return set(run(sys.executable, "-c", source).stdout.splitlines()[-1].split())


def test_a_verb_loads_no_other():
    assert {name for name in modules_after("path") if name.startswith(("nvtxbridge.cli.", "argparse"))} == set()
    for words in (["env"], ["demangle", "x"]):
        assert not modules_after(*words) & {"nvtxbridge.report", "nvtxbridge.nsight", "nvtxbridge.cli.launch"}


@pytest.mark.parametrize("shell", ["bash", "zsh", "tcsh"])
def test_completion_knows_every_verb(shell):
    verbs = re.findall(r"^    (\w+)", cli("--help").stdout, re.MULTILINE)
    script = cli("completion", shell).stdout
    assert len(verbs) == 12 and all(word in script for word in [*verbs, "nsys-ui", "fail-over"])
