"""Reduces the lengths of a process's steps to a few stretches, each with the parts of its slowest step."""

import numpy as np

from nvtxbridge.report.model.course import MOST_STRETCHES, Course
from nvtxbridge.report.model.steps import Steps, total
from nvtxbridge.report.trace.arrays import Flags, Integers
from nvtxbridge.report.trace.parts import Division


def of(steps: Steps, lengths: Integers, is_slow: Flags, division: Division | None) -> Course:
    each = -(-len(lengths) // MOST_STRETCHES)
    starts = np.arange(0, len(lengths), each)
    slowest = starts + np.pad(lengths, (0, -len(lengths) % each)).reshape(-1, each).argmax(axis=1)
    return Course(
        first=steps.first,
        last=steps.last,
        each=each,
        communication_ns=total(steps.of("communication").values()).ns,
        steps=np.diff(starts, append=len(lengths)),
        total_ns=np.add.reduceat(lengths, starts),
        slow_steps=np.add.reduceat(is_slow, starts, dtype=np.int64),
        slowest=slowest + steps.first,
        processes=np.ones(len(starts), np.int64),
        slowest_ns=lengths[slowest],
        parts=division.in_steps(slowest) if division else {},
    )
