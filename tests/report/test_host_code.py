"""How the samples of the stack divide the time of host code. The timelines are made up, so all times are exact."""

import collections
from types import SimpleNamespace

import numpy as np
import pytest

from nvtxbridge.report import load
from nvtxbridge.report.trace import host_code
from nvtxbridge.report.trace.arrays import NONE
from nvtxbridge.report.trace.tables import Ranges
from support.native import Host, busy, scripted_clock

MS = 1_000_000
LOG, AUGMENT, SAVE = range(3)


def divided(stretches):
    """Takes each stretch's length and samples, in ms. Gives each one's time by function."""
    start = np.cumsum([0, *(ms + 1 for ms, _ in stretches)])[:-1] * MS
    ns, zeros = np.array([ms for ms, _ in stretches]) * MS, np.zeros(len(stretches), np.int64)
    taken = [
        (began + ms * MS, style) for began, (_, own) in zip(start, stretches, strict=True) for ms, style in own.items()
    ]
    samples = Ranges()
    samples.start, samples.style = np.array(taken).T
    trace = SimpleNamespace(stack_samples=samples, ranges=SimpleNamespace(start=start - MS), stacks={0: slice(None)})
    found = [collections.Counter() for _ in stretches]
    for row, own_ns, style in zip(*host_code.shares(trace, 0, start, ns, zeros), strict=True):
        found[row][style] += own_ns / MS
    assert [sum(own.values()) for own in found] == pytest.approx(ns / MS)
    return found


def total(found):
    return sum(found, collections.Counter())


def test_time_follows_the_number_of_samples_and_not_their_moments():
    assert total(divided([(60, {2: LOG, 58: AUGMENT})] * 10)) == {LOG: 300, AUGMENT: 300}


def test_stretches_without_a_sample_share_those_of_their_like():
    stretches = [(20, {2: LOG}), (20, {}), *[(20, {9: AUGMENT})] * 3, (20, {})]
    assert total(divided(stretches * 4)) == {LOG: 120, AUGMENT: 360}


def test_a_rare_long_stretch_keeps_its_own_function():
    found = divided([*[(10, {5: LOG}), (10, {})] * 3, (10, {}), (90, dict.fromkeys((20, 50, 80), SAVE))] * 4)
    assert found[7::8] == [{SAVE: 90}] * 4 and total(found) == {LOG: 280, SAVE: 360}


def test_one_sample_does_not_name_a_long_time():
    assert total(divided([(3, {1: LOG}), *[(3, {})] * 999]))[NONE] > 2800


STEP = [("push", "Optimizer.step#SGD.step"), *busy("move", 3), ("pop",)]
UNEVEN = {
    "host code": ((busy("force", 7) + STEP) * 7 + [("sleep_ms", 200)] + busy("force", 7) + STEP) * 250,
    "many short calls": ((busy("force", 7) + STEP) * 15 + busy("validate", 3) * 60) * 130,
    "one call": ((busy("force", 7) + STEP) * 7 + busy("force", 200) + STEP) * 250,
}


@pytest.mark.parametrize("commands", UNEVEN.values(), ids=UNEVEN)
def test_the_totals_do_not_pass_the_mean_off_as_the_median(commands):
    Host().play(*commands, env={"NVTXBRIDGE_OUTPUT": "out", "NVTXBRIDGE_LIMIT": "16K", **scripted_clock()}, nvtx=False)
    steps = load("out").steady.steps
    assert steps.is_estimated and steps.mean_ns > 20 * MS and steps.p50_ns is None


def test_a_sample_from_before_the_profile_names_nothing():
    assert total(divided([(20, {-5: SAVE, 9: LOG}), (20, {9: LOG})])) == {LOG: 40}
