import numba
import numpy as np


@numba.njit
def inner(value):
    return value + 1


@numba.njit
def outer(value):
    if value < 0:
        raise ValueError("negative")
    return inner(value)


@numba.njit(parallel=True)
def total(values):
    result = 0.0
    for index in numba.prange(len(values)):
        result += values[index]
    return result


@numba.vectorize
def double(value):
    return 2 * value


@numba.guvectorize(["void(f8[:], f8[:])"], "(n)->(n)")
def shift(values, out):
    out[:] = values + 1


values = np.arange(4.0)
try:
    outer(-1)
except ValueError as error:
    print(error)
print(outer(1), outer(2), total(values), double(values), double(values), shift(values))
