"""The findings that need a GPU, each on a program with the fault and on its fixed twin."""

import sys

import pytest

from support import PROGRAMS, need_module

# While another process has the GPU, launches queue up and the idle time has another cause.
pytestmark = [pytest.mark.gpu, pytest.mark.alone]


@pytest.fixture
def codes(under_nsys):
    need_module("cupy")

    def found(*arguments):
        _, report = under_nsys(sys.executable, PROGRAMS / "planted.py", *arguments)
        return [finding.code for finding in report.findings]

    return found


@pytest.mark.parametrize("code", ["launch-bound", "sync-in-loop", "allocation-in-loop"])
def test_a_planted_fault(codes, code):
    assert codes(code) == [code]


@pytest.mark.parametrize("code", ["launch-bound", "sync-in-loop", "allocation-in-loop", "innocent"])
def test_a_fixed_twin(codes, code):
    assert codes(code, "fixed") == []
