"""Runs a target for longer, guided by coverage: `python tests/fuzz TARGET -max_total_time=600 [CORPUS]`.

It needs atheris. libFuzzer's bytes do not become the input, but choose the changes that are made to it."""

import gc
import os
import random
import sys
import tempfile
import types
from pathlib import Path

import atheris

sys.path[0] = str(Path(__file__).absolute().parents[1])

from fuzz import harness, targets  # noqa: E402


class Choices(random.Random):
    def __init__(self, data):
        super().__init__()
        self._data = atheris.FuzzedDataProvider(data)

    def getrandbits(self, count):
        return self._data.ConsumeIntInRange(0, (1 << count) - 1)


def main(name=None, *options):
    if name not in targets.TARGETS:
        sys.exit(f"name one of these targets: {', '.join(targets.TARGETS)}")
    options = [word if word.startswith("-") else os.path.abspath(word) for word in options]
    os.chdir(tempfile.mkdtemp(prefix="fuzz-"))
    print(f"A finding's files will be in {Path.cwd()}", file=sys.stderr)
    read_mutant = targets.TARGETS[name]()
    harness.outcomes(read_mutant, range(10))  # most modules are imported late
    for found in gc.get_objects():
        if type(found) is types.FunctionType and (found.__module__ or "").startswith("nvtxbridge."):
            atheris.instrument_func(found)

    def read(data):
        with harness.limits():
            read_mutant(Choices(data))

    atheris.Setup([sys.argv[0], "-max_len=256", "-len_control=0", *options], read)
    atheris.Fuzz()


main(*sys.argv[1:])
