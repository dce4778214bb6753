"""The steps' lengths over the run, from which the page draws them."""

import numpy as np
import pytest

from nvtxbridge.report import load
from nvtxbridge.report.model.course import MOST_STRETCHES
from nvtxbridge.report.model.steps import Steps
from nvtxbridge.report.trace import course, slow_steps
from support.native import Host, busy, pause, region, scripted_clock

MS = 1_000_000


def record(steps, slow, rank=None):
    """`slow` has the ms that some steps spend on output."""
    commands = [
        command
        for number in range(1, steps + 1)
        for command in region("step", busy("force", 2), region("output", pause(slow[number])) if number in slow else [])
    ]
    ranks = {} if rank is None else {"PMI_RANK": rank, "PMI_SIZE": 2}
    Host().play(*commands, env={"NVTXBRIDGE_OUTPUT": "out"} | ranks | scripted_clock(), nvtx=False)


def by_part(parts):
    return {part: sum(ns for place, ns in parts.items() if place.part == part) for part in ("compute", "host")}


def test_a_step_has_the_time_and_the_parts_that_choosing_it_gives():
    record(30, {20: 10}, rank=0), record(30, {20: 30}, rank=1)
    found, alone = load("out").steady.loop.course, load("out", steps="20:20").loop
    at = 20 - found.first
    assert (found.slowest[at], found.processes[at], found.slowest_ns[at]) == (20, 2, alone.total_ns)
    own = by_part({place: ns[at] for place, ns in found.parts.items()})
    assert own == by_part({place: cost.ns for place, cost in alone.parts.items()})
    assert own["host"] == pytest.approx(40 * MS, rel=0.01) and np.flatnonzero(found.slow_steps).tolist() == [at]


def test_a_stretch_keeps_the_slowest_step_of_any_rank():
    record(1000, {402: 10}, rank=0), record(999, {403: 30}, rank=1)
    loop = load("out").steady.loop
    found = loop.course
    at = (403 - found.first) // found.each
    assert (found.each, found.slowest[at], found.processes[at], found.slow_steps[at]) == (4, 403, 1, 2)
    assert sum(ns[at] for ns in found.parts.values()) == found.slowest_ns[at] == loop.max_ns
    assert (found.total_ns.sum(), found.steps.sum(), found.last) == (loop.total_ns, loop.counted, 1000)


def test_a_step_of_no_length_that_only_one_rank_has_is_kept():
    """A step has no length if its host ran ahead and it gave the GPU nothing to do."""

    def of(*lengths):
        steps = Steps(marker="step", first=1, last=len(lengths), total_ns=sum(lengths))
        return course.of(steps, np.array(lengths), np.zeros(len(lengths), bool), None)

    short, long = of(MS, MS), of(MS, MS, 0)
    for both in (short.plus(long), long.plus(short)):
        assert (both.slowest.tolist(), both.processes.tolist()) == ([1, 2, 3], [2, 2, 1])


def test_a_million_steps_take_no_more_room_and_lose_no_slow_one():
    lengths = np.full(1_000_000, MS)
    lengths[654_321] = 90 * MS
    steps = Steps(marker="step", first=3, last=1_000_002, total_ns=int(lengths.sum()))
    found = course.of(steps, lengths, slow_steps.among(lengths), None)
    assert len(found.slowest) <= MOST_STRETCHES and found.total_ns.sum() == steps.total_ns
    assert found.slowest[found.slow_steps > 0].tolist() == [654_324]
