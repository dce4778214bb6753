"""Runs a target on mutants of real input. Anything but a result or nvtxbridge.Error is a finding.

A target prepares its input in the working directory and returns a function. That takes a `random.Random`, reads one
mutant and returns what it has read, as text."""

import contextlib
import io
import random
import resource
import signal
import warnings
from pathlib import Path

from nvtxbridge import Error
from nvtxbridge.report import diff, load, write
from nvtxbridge.report.writers import FORMATS

REFUSED = "refused"
CPU_SECONDS, _MORE_BYTES = 20, 2 << 30


class Hang(BaseException):
    """No parser's `except` catches it."""


def _give_up(*_):
    raise Hang


@contextlib.contextmanager
def limits():
    """A warning, a hang and a huge allocation all raise. Only CPU time counts, so the machine's load does not."""
    before, handler = resource.getrlimit(resource.RLIMIT_AS), signal.signal(signal.SIGVTALRM, _give_up)
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    if before[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_AS, (mapped + _MORE_BYTES, before[1]))
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)
        resource.setrlimit(resource.RLIMIT_AS, before)


def or_refused(read, cause):
    """An Error must name that."""
    try:
        return read()
    except Error as error:
        if cause not in str(error):
            raise
        return REFUSED


def read_in_every_way(path, **options):
    """The JSON report. `options` are those of one more reading."""

    def read():
        report, texts = load(path, jobs=1), {name: io.StringIO() for name in FORMATS}
        diff(report, report)
        for name, text in texts.items():
            write(report, text, name)
        return texts["json"].getvalue()

    outcome = or_refused(read, str(path))
    if options:
        with contextlib.suppress(Error):  # such as for steps that the mutant no longer has
            write(load(path, jobs=1, **options), io.StringIO())
    return outcome


def outcomes(read_mutant, seeds):
    found = []
    for seed in seeds:
        with limits():
            found.append(read_mutant(random.Random(seed)))
    return found
