"""Four threads share wrappers and a region while objects die and a connector comes and goes. On a free-threaded
Python they really run at once. Prints "ok" and whether the GIL is on."""

import operator
import sys
import threading
from collections import Counter

import nvtxbridge

THREADS, CALLS = 4, 3000


class Kernel:
    def __init__(self, symbol):
        self.symbol = symbol

    def __call__(self):
        return self.symbol


def attach(bridge):
    bridge.wrap(Kernel, "__call__", name=lambda kernel: kernel.symbol)
    bridge.wrap(operator.itemgetter, "__call__", name=repr)  # a slot, and no weak references


class Plugin:
    @nvtxbridge.hookimpl
    def nvtxbridge_connectors(self):
        return [nvtxbridge.Connector("toy", (), attach)]


def work(number):
    kept = []
    for call in range(CALLS):
        with shared:
            kept.append(Kernel(f"kernel {number}"))
            assert kept[-1]() == f"kernel {number}" and common() == "common"
            assert operator.itemgetter(number)(range(THREADS)) == number
        if call % 500 == 0:
            kept.clear()
    finished.append(number)


def run_threads(meanwhile):
    threads = [threading.Thread(target=work, args=[number]) for number in range(THREADS)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        meanwhile()


def reinstall():
    nvtxbridge.uninstall()
    nvtxbridge.install("toy")


nvtxbridge.register(Plugin())
nvtxbridge.install("toy")
shared, common, finished = nvtxbridge.region("shared", color="green"), Kernel("common"), []
with nvtxbridge.profile() as run:
    run_threads(lambda: threading.Event().wait(0.01))
with nvtxbridge.profile():
    run_threads(reinstall)
is_gil_on = getattr(sys, "_is_gil_enabled", lambda: True)()
expected = Counter({"shared": THREADS * CALLS, "common": THREADS * CALLS})
expected.update({name: CALLS for n in range(THREADS) for name in (f"kernel {n}", f"operator.itemgetter({n})")})
counted = Counter({row.name: row.count for row in run.report.rows})
assert counted == expected and len(finished) == 2 * THREADS, (counted, finished)
print("ok", is_gil_on)
