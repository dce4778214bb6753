"""Times Python calls in one process: `python_calls.py numba|region|cupy|graph ROUNDS`. Prints ns per call as JSON."""

import json
import random
import sys
import timeit

import nvtx
from rounds import against_the_first

import nvtxbridge


def interleave(statements, names, rounds, calls, connector=None, settle=lambda: None):
    """The statement called "bridge" runs with the connector installed."""
    timers = {name: timeit.Timer(statement, globals=names) for name, statement in statements.items()}
    times = {name: [] for name in timers}
    chance = random.Random(1)
    for _ in range(rounds):
        for name in chance.sample(list(timers), len(timers)):
            if name in ("bridge", "no sites") and connector:
                assert nvtxbridge.install(connector, sites=name == "bridge") == (connector,)
            timers[name].timeit(50)
            settle()
            count = chance.randrange(calls // 2, calls * 3 // 2)
            times[name].append(timers[name].timeit(count) * 1e9 / count)
            nvtxbridge.uninstall()
    return against_the_first(times)


def numba_call(rounds):
    import numba

    kernel = numba.njit(lambda value: value + 1)
    names = {"kernel": kernel, "annotated": nvtx.annotate("kernel")(kernel)}
    statements = {"bare": "kernel(1)", "bridge": "kernel(1)", "annotate": "annotated(1)"}
    return interleave(statements, names, rounds, 4000, "numba")


def region(rounds):
    statements = {"bridge": "with nvtxbridge.region('solve'): pass", "annotate": "with nvtx.annotate('solve'): pass"}
    return interleave(statements, globals(), rounds, 4000)


def cupy_launch(rounds):
    import cupy

    statements = dict.fromkeys(("bare", "bridge", "no sites", "control"), "add(values, values, values)")
    names = {"add": cupy.add, "values": cupy.zeros(32)}
    return interleave(statements, names, rounds * 2, 400, "cupy", cupy.cuda.Device().synchronize)


def graph_replay(rounds):
    """A graph of 100 tiny kernels, until the GPU is done."""
    import cupy

    values = cupy.zeros(32) + 1
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        for _ in range(100):
            cupy.add(values, 1, values)
        names = {"graph": stream.end_capture(), "stream": stream}
        return interleave({"replay": "graph.launch(); stream.synchronize()"}, names, rounds // 6, 20)


if __name__ == "__main__":
    times = {"numba": numba_call, "region": region, "cupy": cupy_launch, "graph": graph_replay}[sys.argv[1]](
        int(sys.argv[2])
    )
    print("result", json.dumps(times), flush=True)
