"""Each benchmark times its contenders in one run and reports ratios. None fails for being slow."""

import pytest

from support.fixtures import _clean_surroundings, gpu, nsys, plain_host  # noqa: F401


@pytest.fixture
def measure(benchmark):
    """Runs the measurement once under pytest-benchmark, whose own time is only that of the whole run."""
    return lambda function: benchmark.pedantic(function, rounds=1, iterations=1)


@pytest.fixture
def record_ratio(benchmark):
    def record(case, ours, baseline, unit="ns", target=None):
        entry = {"case": case, "ours": ours, "baseline": baseline, "unit": unit, "target": target}
        benchmark.extra_info.setdefault("ratios", []).append(entry)

    return record
