"""Real Kokkos 3.4, in programs that slip or do something unusual."""

import pytest

from nvtxbridge.report import load
from support import PROGRAMS, by_line, cli, counts, marked_lines

LINES = marked_lines(PROGRAMS / "kokkos_faults.cpp")


@pytest.fixture
def recorded(kokkos_34):
    def record(*arguments, flags=()):
        cli("record", "-o", "out", *flags, kokkos_34 / "kokkos_faults", *arguments)
        return load("out")

    return record


def assert_blames_exchange(report):
    (note,) = (note for note in report.notes if "popRegion" in note)
    assert f'the region "exchange" (kokkos_faults.cpp:{LINES["exchange"]}) is not closed' in note


@pytest.mark.parametrize("steps", [1, 2, 200, 1000])
def test_a_missing_pop_is_named_and_loses_no_kernel(recorded, steps):
    report = recorded("missing-pop", steps)
    assert_blames_exchange(report)
    assert counts(report) == dict.fromkeys(("step", "exchange", "solve", "advance"), steps)
    assert report["step"].total_ns <= report.wall_ns


def test_a_pop_that_is_missing_once(recorded):
    assert_blames_exchange(recorded("one-missing-pop", 50))


def test_a_missing_pop_under_nsys(kokkos_34, profiled):
    _, report = profiled(kokkos_34 / "kokkos_faults", "missing-pop", 1000)
    assert_blames_exchange(report)
    assert counts(report)["advance"] == 1000 and report.sources[0].program == "kokkos_faults"


def test_recursion_is_no_missing_pop_and_its_time_counts_once(recorded):
    report = recorded("recursion", 60)
    assert counts(report) == {"cycle": 183, "smooth": 183} and not report.losses
    assert report["cycle"].total_ns <= report.wall_ns and not any("popRegion" in note for note in report.notes)


def test_regions_that_a_loop_nests_and_closes_are_no_loss(recorded):
    report = recorded("levels", 4)
    assert not report.losses and all('"main"' in note for note in report.notes if "popRegion" in note)


def test_a_variable_length_array_takes_one_site(recorded):
    report = recorded("array", 60_000)
    paths = [path for path in report.paths if path.key.name == "scratch"]
    assert not report.notes and len(paths) <= 2  # with its callers for the first sizes, and then without
    assert (by_line("out", "scratch"), by_line("out", "after")) == ({LINES["scratch"]: 60_000}, {LINES["after"]: 1})


@pytest.mark.parametrize("case", ["own-callbacks", "plain"])
def test_the_report_says_why_it_has_no_memory(recorded, case):
    report = recorded(case, 1000, flags=["--events", "all"])
    is_told = any("memory callbacks of its own" in note for note in report.notes)
    assert (is_told, "memory Host" in report.counters) == (case != "plain", case == "plain")
