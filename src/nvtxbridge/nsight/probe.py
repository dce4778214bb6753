"""The doctor's test program: `python -m nvtxbridge.nsight.probe describe|range|kernel`.

It talks to the CUDA driver directly, so it needs no toolkit, and runs apart, since a broken driver can hang."""

import ctypes
import json
import os
import sys

import nvtxbridge

RANGE_NAME = "nvtxbridge doctor"
_KERNEL = b".version 6.0\n.target sm_52\n.address_size 64\n.visible .entry probe() { ret; }\n"


class _Driver:
    def __init__(self) -> None:
        self._library = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")

    def call(self, function: str, *arguments: object) -> None:
        if status := self._library[function](*arguments):
            name = ctypes.c_char_p()
            self._library.cuGetErrorName(status, ctypes.byref(name))
            raise OSError(f"{function} gave {(name.value or b'error').decode()} ({status})")

    def number(self, function: str) -> int:
        result = ctypes.c_int()
        self.call(function, ctypes.byref(result))
        return result.value

    def handle(self, function: str, *arguments: object) -> ctypes.c_void_p:
        result = ctypes.c_void_p()
        self.call(function, ctypes.byref(result), *arguments)
        return result


def _describe() -> dict[str, object]:
    found: dict[str, object] = {}
    try:
        driver = _Driver()
        found["cuda"] = driver.number("cuDriverGetVersion")
        driver.call("cuInit", 0)
        name = ctypes.create_string_buffer(256)
        driver.call("cuDeviceGetName", name, len(name), 0)
        found |= {"gpu": name.value.decode(), "count": driver.number("cuDeviceGetCount")}
    except (OSError, AttributeError) as error:
        found["error"] = str(error)
    return found


def _launch() -> None:
    driver = _Driver()
    driver.call("cuInit", 0)
    driver.call("cuCtxSetCurrent", driver.handle("cuDevicePrimaryCtxRetain", 0))
    kernel = driver.handle("cuModuleGetFunction", driver.handle("cuModuleLoadData", _KERNEL), b"probe")
    driver.call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None)
    driver.call("cuCtxSynchronize")


def main(task: str) -> None:
    if task == "describe":
        print(json.dumps(_describe()))
        return
    with nvtxbridge.region(RANGE_NAME):
        if task == "kernel":
            _launch()


if __name__ == "__main__":
    main(sys.argv[1])
