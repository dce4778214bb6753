"""Calibrates the channels of a detector and averages their power, one channel at a time."""

import cupy as cp
from timing import FIXED, timed

CHANNELS, SIZE = 32, 1_000_000


def accumulate(power, samples, gain):
    calibrated = samples * gain
    power += calibrated * calibrated


samples = cp.ones((CHANNELS, SIZE), cp.float32)
gains = cp.ones((CHANNELS, 1), cp.float32)
power = cp.zeros_like(samples)

for _ in timed(40, cp.cuda.runtime.deviceSynchronize):
    if FIXED:
        accumulate(power, samples, gains)
    else:
        for channel in range(CHANNELS):
            accumulate(power[channel], samples[channel], gains[channel])
