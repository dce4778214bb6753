"""Diffuses heat on a plate. Each step brings the whole plate to the host and back, only to set its edges."""

import cupy as cp
import numpy as np
from timing import FIXED, timed

SIZE = 4096


def set_edges(plate):
    plate[0] = 1
    plate[-1] = 0


distance = np.subtract.outer(np.arange(SIZE, dtype=np.float32), np.arange(SIZE, dtype=np.float32))
weights = 1 / (1 + distance**2)
spread = cp.asarray(weights / weights.sum(1, keepdims=True))
on_host = np.ones((SIZE, SIZE), np.float32)
plate = cp.asarray(on_host)

for _ in timed(20, cp.cuda.runtime.deviceSynchronize):
    for _ in range(2):
        plate = spread @ plate @ spread.T
    if FIXED:
        set_edges(plate)
    else:
        plate.get(out=on_host)
        set_edges(on_host)
        plate.set(on_host)
