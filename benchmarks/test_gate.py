"""How often `diff --fail-over 10` is wrong about runs of `--repeat 5`. The slower kernel is a sixth of the program, so
the wall time grows by only 5% and cannot give it away."""

import json
from pathlib import Path

import pytest

from support import cli, need_program, run

COMPARISONS = 20


def failing_names(old, new):
    done = cli("diff", old, new, "--fail-over", 10, "--format", "json", status=None)
    assert done.returncode in (0, 1), done.stderr
    document = json.loads(done.stdout)
    return {change["name"] for change in (document["wall"], *document["changes"]) if change["regression"]}


def test_false_alarms_and_misses(measure, record_ratio):
    if not Path("/usr/include/trilinos/Kokkos_Core.hpp").exists():
        pytest.skip("libtrilinos-kokkos-dev is not installed")
    source = Path(__file__).with_name("gated.cpp")
    run(
        need_program("g++"),
        "-std=c++14",
        "-O2",
        "-I/usr/include/trilinos",
        source,
        "-ltrilinos_kokkoscore",
        "-o",
        "gated",
    )

    def compare_all():
        false_alarms = misses = 0
        for number in range(COMPARISONS):
            old, same, slower = (f"{name}{number}" for name in ("old", "same", "slower"))
            for folder, percent in ((same, 0), (old, 0), (slower, 30)):
                cli("record", "--repeat", 5, "-o", folder, "--", "./gated", percent)
            false_alarms += bool(failing_names(old, same))
            misses += "advect" not in failing_names(old, slower)
        return false_alarms, misses

    for case, wrong in zip(
        ("identical runs that fail", "a kernel 30% slower that passes"), measure(compare_all), strict=True
    ):
        record_ratio(
            f"The gate with --repeat 5: {case}", wrong, COMPARISONS, unit="comparisons", target=1 / COMPARISONS
        )
