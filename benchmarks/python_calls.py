"""Times Python calls in one process: `python_calls.py numba|region|cupy BATCHES`. Prints ns per call as JSON."""

import json
import random
import statistics
import sys
import timeit

import nvtx

import nvtxbridge


def interleave(statements, names, batches, calls, connector=None, settle=lambda: None):
    """The statement called "bridge" runs with the connector installed."""
    timers = {name: timeit.Timer(statement, globals=names) for name, statement in statements.items()}
    times = {name: [] for name in timers}
    chance = random.Random(1)
    for _ in range(batches * len(timers)):
        name = chance.choice(list(timers))
        if name == "bridge" and connector:
            assert nvtxbridge.install(connector) == (connector,)
        timers[name].timeit(50)
        settle()
        count = chance.randrange(calls // 2, calls * 3 // 2)
        times[name].append(timers[name].timeit(count) * 1e9 / count)
        nvtxbridge.uninstall()
    return {name: statistics.median(values) for name, values in times.items()}


def numba_call(batches):
    import numba

    kernel = numba.njit(lambda value: value + 1)
    names = {"kernel": kernel, "annotated": nvtx.annotate("kernel")(kernel)}
    statements = {"bare": "kernel(1)", "bridge": "kernel(1)", "annotate": "annotated(1)"}
    return interleave(statements, names, batches, 4000, "numba")


def region(batches):
    statements = {"bridge": "with nvtxbridge.region('solve'): pass", "annotate": "with nvtx.annotate('solve'): pass"}
    return interleave(statements, globals(), batches, 4000)


def cupy_launch(batches):
    import cupy

    statements = dict.fromkeys(("bare", "bridge", "control"), "add(values, values, values)")
    names = {"add": cupy.add, "values": cupy.zeros(32)}
    return interleave(statements, names, batches, 1000, "cupy", cupy.cuda.Device().synchronize)


if __name__ == "__main__":
    times = {"numba": numba_call, "region": region, "cupy": cupy_launch}[sys.argv[1]](int(sys.argv[2]))
    print("result", json.dumps(times), flush=True)
