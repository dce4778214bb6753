"""Hands the library the device regions of modules that a framework compiles at run time."""

import atexit
from collections.abc import Callable

from nvtxbridge._native import calls, lib

_TABLE = "nvtxbridge_device_v1_table"


class DeviceTables:
    def __init__(self, framework: int, wait: Callable[[], object]) -> None:
        self._framework, self._wait = framework, wait
        self._modules: list[object] = []

    def add(self, address_of: Callable[[str], int]) -> None:
        if not (address := address_of(_TABLE)):
            return
        if not self._modules:
            atexit.register(self.close)  # while the framework and CUDA still work
        self._modules.append(address_of)
        calls.add_device_table(address, self._framework, self._wait)

    def close(self) -> None:
        atexit.unregister(self.close)
        lib.nvtxbridge_remove_device_tables(self._framework)
        self._modules.clear()
