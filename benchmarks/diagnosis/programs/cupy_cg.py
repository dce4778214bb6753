"""Conjugate gradients, with the scalars and the convergence check on the host in each iteration."""

import cupy as cp
from timing import FIXED, timed

SIZE = 9216


def dot(a, b):
    return a @ b if FIXED else float(a @ b)


A = 2 * cp.eye(SIZE) - cp.eye(SIZE, k=1) - cp.eye(SIZE, k=-1)
x, r, p = cp.zeros(SIZE), cp.ones(SIZE), cp.ones(SIZE)
residual = dot(r, r)

for iteration in timed(1200, cp.cuda.runtime.deviceSynchronize):
    Ap = A @ p
    alpha = residual / dot(p, Ap)
    x += alpha * p
    r -= alpha * Ap
    previous, residual = residual, dot(r, r)
    if (not FIXED or iteration % 500 == 0) and float(residual) < 1e-20:
        break
    p = r + residual / previous * p
