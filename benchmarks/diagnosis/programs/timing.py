"""What the programs share: the choice of the twin, and the timer. timing.h has the same in C++."""

import fcntl
import os
import signal
import sys
import time

FIXED = "fixed" in sys.argv[1:]
WARM_UP = 3
LONGEST_TURN_S = 30


def timed(steps, wait):
    """Yields the numbers of WARM_UP + `steps` steps, and prints the mean time of the last `steps`.

    `wait` waits for the GPU. Programs that record.py runs side by side take turns on the GPU here."""
    with open(os.environ.get("DIAGNOSIS_LOCK", os.devnull), "a") as lock:
        if "DIAGNOSIS_LOCK" in os.environ:
            os.register_at_fork(after_in_child=lock.close)  # a loader's worker may outlive a crash
            fcntl.flock(lock, fcntl.LOCK_EX)
            signal.alarm(LONGEST_TURN_S)  # a program that hangs must not hold up the others
        yield from range(WARM_UP)
        wait()
        start = time.perf_counter()
        yield from range(WARM_UP, WARM_UP + steps)
        wait()
        seconds = time.perf_counter() - start
        signal.alarm(0)
        fcntl.flock(lock, fcntl.LOCK_UN)  # closing is not enough while a fork has the file
    print(f"ms per step: {1000 * seconds / steps:.4f}", flush=True)
