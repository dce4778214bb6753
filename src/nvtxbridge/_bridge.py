"""What a connector works with."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, Literal

from nvtxbridge import _hosts, _imports, _wrapping
from nvtxbridge._messages import Error, is_from_signal_handler, warn
from nvtxbridge._native import ALL_KINDS, KINDS, calls, lib

_KIND_NUMBERS = {kind: number for number, kind in enumerate(ALL_KINDS)}
_RANGE_KINDS = tuple(kind for kind in KINDS if kind not in ("section", "mark"))


def _kind_number(kind: str, allowed: tuple[str, ...]) -> int:
    if kind not in allowed:
        raise ValueError(f"unknown kind {kind!r}; use one of {', '.join(allowed)}")
    return _KIND_NUMBERS[kind]


def describe(error: Exception) -> str:
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"


class Bridge:
    """Handed to a connector's `attach`. `uninstall()` undoes all that was done through it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._framework: int = lib.nvtxbridge_framework(name.encode())
        self._whole_undo = contextlib.ExitStack()
        self._transactions: dict[int, contextlib.ExitStack] = {}  # by thread: several may be importing parts
        self._detached = False

    @property
    def _undo(self) -> contextlib.ExitStack:
        return self._transactions.get(threading.get_ident(), self._whole_undo)

    def wrap(
        self,
        owner: object,
        attribute: str,
        *,
        name: str | Callable[[Any], str | None] | None = None,
        kind: str = "kernel",
        wait: Callable[[], object] | None = None,
        outermost: bool = False,
        unless: type | None = None,
    ) -> None:
        """Put a range around each call of a class's method or a module's function.

        name: the label, or a function of the called object that runs once per object and may return None
            for no range.
        wait: waits for the device; called around the launch when `sync` is on.
        outermost: no range while the thread is inside another of this connector's `outermost` calls.
        unless: no range when the first argument is of this type.
        """
        if name is None:
            name = f"{getattr(owner, '__name__', type(owner).__name__)}.{attribute}"
        site = calls.Site(name, _kind_number(kind, _RANGE_KINDS), self._framework, wait, outermost, unless)
        _wrapping.wrap(owner, attribute, site, self._undo)

    def begin(self, label: str, kind: str = "kernel") -> int:
        """Open a range on this thread. The handle is 0 if the settings leave it out; `end` takes that too."""
        number = _kind_number(kind, KINDS)
        handle = 0 if self._detached else calls.begin(label, number, self._framework)
        return -handle if kind == "section" else handle

    def end(self, handle: int) -> None:
        """Close a range, and whatever was left open inside it."""
        if handle < 0:
            lib.nvtxbridge_end_span(-handle)
        else:
            calls.end(handle)

    def counter(self, name: str, value: float) -> None:
        """One sample of a named quantity."""
        if not self._detached:
            style = (_KIND_NUMBERS["counter"], self._framework, 0)
            lib.nvtxbridge_counter(name.encode("utf-8", "backslashreplace"), style, float(value))

    def wants(self, what: str) -> bool:
        """Whether the settings ask for a kind of event, such as "memory", or for "sync"."""
        return bool(lib.nvtxbridge_syncs() if what == "sync" else lib.nvtxbridge_shows(_kind_number(what, ALL_KINDS)))

    def wait_for_cuda(self) -> None:
        """Wait for the current CUDA context, unless it captures a graph. Made to be passed as `wait`."""
        lib.nvtxbridge_cuda_wait()

    def when_imported(self, module: str, attach: Callable[[ModuleType], object]) -> None:
        """Call `attach(module)` once the program has imported it. For parts of a framework that are slow to
        import. If `attach` fails, only its own work is rolled back."""

        def attach_part() -> None:
            try:
                with self._transaction():
                    attach(sys.modules[module])
            except Exception as error:
                if is_from_signal_handler(error):
                    raise
                warn(f"the {self._name} connector does not cover {module}: {describe(error)}")

        self._undo.callback(_imports.when_imported(module, attach_part))

    def on_uninstall(self, undo: Callable[[], object]) -> None:
        """Have `uninstall()` call this, to remove hooks of the framework's own."""
        self._undo.callback(undo)

    def connect_runtime(self, runtime: Literal["kokkos", "sycl"]) -> None:
        """Have a native runtime load the bridge when it starts. Raises Error if it has started without."""
        _hosts.connect(runtime, self._undo)

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        thread, outer = threading.get_ident(), self._undo
        try:
            with contextlib.ExitStack() as self._transactions[thread]:
                yield
                if not self._detached:  # as by another thread meanwhile
                    outer.push(self._undo.pop_all())
        finally:
            self._transactions[thread] = outer

    def _detach(self) -> None:
        self._detached = True
        try:
            self._whole_undo.close()
        except Exception as error:
            warn(f"the {self._name} connector did not detach cleanly: {describe(error)}")
