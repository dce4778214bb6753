"""A tiled matrix product with two regions in its inner loop. Whole runs take turns, and the fastest of each counts."""

import random
import re

import pytest

from support import CLI, EXAMPLES, run
from support.device import ON, built_for_this_gpu


@pytest.mark.gpu
@pytest.mark.parametrize(("padding", "case"), [(0, "Matrix product with bank conflicts"), (1, "Padded matrix product")])
def test_two_regions_in_an_inner_loop(gpu, measure, record_ratio, padding, case):
    source = EXAMPLES / "matmul.cu"
    plain, marked = (built_for_this_gpu(source, f"-DPADDING={padding}", *flags) for flags in ([], [ON]))
    commands = {"plain": [plain], "control": [plain], "regions": [*CLI, "record", marked]}
    times = {name: [] for name in commands}

    def run_all():
        for name in random.Random(1).sample(list(commands) * 3, 3 * len(commands)):
            times[name].append(float(re.search(r"(\S+) ms", run(*commands[name]).stdout)[1]))

    measure(run_all)
    ms = {name: min(values) for name, values in times.items()}
    record_ratio(f"{case}, device regions: against none", ms["regions"], ms["plain"], "ms", 1.03)
    record_ratio(f"{case}: control, none against itself", ms["control"], ms["plain"], "ms")
