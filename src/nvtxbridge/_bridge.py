"""What a connector works with."""

import contextlib
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType, ModuleType
from typing import Any, Literal, ParamSpec, TypeVar

from nvtxbridge import _function_names, _hosts, _imports, _origins, _schedules, _work, _wrapping
from nvtxbridge._captures import Captures
from nvtxbridge._device_tables import DeviceTables
from nvtxbridge._guard import Guard
from nvtxbridge._kinds import KINDS
from nvtxbridge._messages import contain, describe
from nvtxbridge._native import calls, lib

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_group_bits: dict[str, int] = {}
_group_numbers = itertools.count()


def _kind_number(name: str, *shapes: str) -> int:
    """With `shapes`, only a kind of one of those is allowed."""
    kind = KINDS.get(name)
    if kind is None or (shapes and kind.shape not in shapes):
        allowed = [kind.name for kind in KINDS.values() if not shapes or kind.shape in shapes]
        raise ValueError(f"unknown kind {name!r}; use one of {', '.join(allowed)}")
    return kind.number


def _group_bit(group: str) -> int:
    """Each thread has 64 flags. Groups past that number share them."""
    return _group_bits.get(group) or _group_bits.setdefault(group, 1 << next(_group_numbers) % 64)


class Bridge:
    """Handed to a connector's `attach`. `uninstall()` undoes all that was done through it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._framework: int = lib.nvtxbridge_framework(name.encode())
        self._whole_undo = contextlib.ExitStack()
        self._transactions: dict[int, contextlib.ExitStack] = {}  # by thread: several may be importing parts
        self._detached = False
        self._waits: dict[int, Callable[[], object]] = {}  # by handle, for `end`
        self._device_tables: DeviceTables | None = None
        self._guard = Guard(name)
        self._function_names = _function_names.FunctionNames()
        self._compilations = _function_names.Compilations()
        self.skip_frames_of(name.replace("-", "_"))

    @property
    def _undo(self) -> contextlib.ExitStack:
        return self._transactions.get(threading.get_ident(), self._whole_undo)

    def wrap(
        self,
        owner: object,
        attribute: str,
        *,
        name: str | Callable[..., str | None] | None = None,
        kind: str = "kernel",
        argument: int | str | None = None,
        per_call: bool = False,
        wait: Callable[..., object] | None = None,
        wait_on: int | str | None = None,
        outermost: bool | str = False,
        unless: type | Callable[..., object] | None = None,
        flops: _work.Figure = None,
        bytes: _work.Figure = None,
        precision: str | Callable[..., str] = "fp32",
    ) -> None:
        """Put a range around each call of a class's method or a module's function.

        name: the label, or a function of the called object that runs once per object and may return None
            for no range. The default is `Owner.attribute`.
        kind: the kind of the range, such as "kernel", "copy" or "compile".
        argument: a position (not counting `self`) or a keyword. `name` gets that argument in place of the called
            object. A call that leaves it out gets the default label.
        per_call: `name` runs at every call, and gets the call's own arguments, `self` included.
        wait: waits for the device; called before and after the launch when `sync` is on.
        wait_on: a position or a keyword. `wait` gets that argument, or None if the call leaves it out. With
            "self" it gets the called object. With "return" it gets the result, and is called only afterwards.
        outermost: no range while the thread is inside another call of the same group. True stands for the
            group that has this connector's name; connectors that give the same name share a group.
        unless: no range when the first argument is of this type, or when this function, which gets the call's
            own arguments, returns true.
        flops, bytes: the work of one call. A function gets the call's own arguments, and may return None.
        precision: that of its arithmetic, such as "bf16", or such a function.
        """
        if not (name is None or isinstance(name, str) or callable(name)):
            raise TypeError(f"name must be a str or a function, not {type(name).__name__}")
        if not (unless is None or callable(unless)):
            raise TypeError(f"unless must be a type or a function, not {type(unless).__name__}")
        if per_call and argument is not None:
            raise TypeError("give argument or per_call, not both")
        default = f"{getattr(owner, '__name__', type(owner).__name__)}.{attribute}"
        annotation = calls.Annotation(
            text=name if isinstance(name, str) else default,
            kind=_kind_number(kind, "range"),
            framework=self._framework,
            name=None if isinstance(name, str) else name,
            per_call=per_call,
            argument=_wrapping.find_parameter(owner, attribute, argument),
            wait=wait,
            wait_on=_wrapping.find_parameter(owner, attribute, None if wait_on == "return" else wait_on),
            waits_on_result=wait_on == "return",
            group=_group_bit(outermost if isinstance(outermost, str) else self._name) if outermost else 0,
            unless=unless,
            work=_work.for_each_call(flops, bytes, precision),
        )
        _wrapping.wrap(owner, attribute, annotation, self._undo)

    def intercept(self, owner: Any, attribute: str, around: Callable[..., Any]) -> None:
        """Turn each call of a Python class's method or a module's function into `around(original, *arguments)`.

        It runs Python at each call, so it is for slow ones, such as a compiler's, that need more than a range. If
        `around` fails, the user gets one warning, and the caller gets the outcome of one call of `original`.
        """
        _wrapping.intercept(owner, attribute, lambda original: self._guard.around(original, around), self._undo)

    def is_inside(self, group: str) -> bool:
        """Whether this thread is inside a call that was wrapped with `outermost=group`."""
        return calls.is_inside(_group_bit(group))

    def function_name(self, kernel: object, function_of: Callable[[Any], Any]) -> str:
        """The name of the Python function `function_of(kernel)`, with its module in front if another module has a
        kernel of the same name. It searches the imported modules, so call it once per kernel, as `wrap` does."""
        return self._function_names.name(kernel, function_of)

    def compilation_label(self, name: str, function: object) -> str:
        """`compile NAME`, for the range in which a Python function or code object is compiled. NAME is what its
        launches are called. A second function of that name gets `compile NAME#2`, so that it is no recompilation."""
        return self._compilations.label(name, function)

    def begin(
        self,
        label: str,
        kind: str = "kernel",
        *,
        wait: Callable[[], object] | None = None,
        flops: float | None = None,
        bytes: float | None = None,
        precision: str = "fp32",
    ) -> int:
        """Open a range on this thread. The handle is 0 if the settings leave it out; `end` takes that too.

        wait: waits for the device. When `sync` is on and the range is not left out, it is called before the
            range opens and before `end` closes it.
        flops, bytes, precision: the work that is done in it, as for `wrap`.
        """
        number, is_span = _kind_number(kind, "range", "span", "mark"), KINDS[kind].shape == "span"
        work = None if flops is None and bytes is None else _work.spell(flops, bytes, precision)
        if self._detached:
            return 0
        wait = self.guard(wait) if wait is not None and not is_span and lib.nvtxbridge_syncs() else None
        handle = calls.begin(label, number, self._framework, wait)
        if handle and wait:
            self._waits[handle] = wait
        if handle and work:
            calls.note_work(work, is_span)
        return -handle if is_span else handle

    def end(self, handle: int) -> None:
        """Close a range, and whatever was left open inside it."""
        if handle < 0:
            lib.nvtxbridge_end_span(-handle)
            return
        try:
            if wait := self._waits.pop(handle, None):
                calls.wait(wait)
        finally:
            calls.end(handle)

    def guard(self, hook: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result | None]:
        """Decorate a function that the framework will call. If it raises, the user gets one warning and the
        framework gets None. Ctrl-C, and what the program's signal handlers raise, still reach the program."""
        return self._guard.hook(hook)

    def counter(self, name: str, value: float) -> None:
        """One sample of a named quantity."""
        if not self._detached:
            style = (KINDS["counter"].number, self._framework, 0)
            lib.nvtxbridge_counter(name.encode("utf-8", "backslashreplace"), style, float(value))

    def set_rank(self, rank: int, size: int) -> None:
        """Tell this process's rank among `size`. It counts unless a job launcher has started that many already."""
        lib.nvtxbridge_set_rank(rank, size)

    def wants(self, what: str) -> bool:
        """Whether the settings ask for a kind of event, such as "memory", or for "sync". Under `ncu --inside` it
        wants "lines": the framework is to compile its kernels with line tables. Under nsys it wants "schedules"."""
        if what == "schedules":
            return _schedules.are_wanted()
        if what == "lines":
            return bool(os.environ.get("NVTXBRIDGE_LINE_TABLES"))
        return bool(lib.nvtxbridge_syncs() if what == "sync" else lib.nvtxbridge_shows(_kind_number(what)))

    def wait_for_cuda(self, stream: Any = None) -> None:
        """Wait for a CUDA stream or, without one, for the current context, unless it captures a graph. Made to be
        passed as `wait`.

        stream: a stream's address, or an object with `__cuda_stream__`. Give it where you can: the context does not
            know that a non-blocking stream is capturing, and waiting for it then makes the capture fail.
        """
        if described := getattr(stream, "__cuda_stream__", None):
            _version, stream = described() if callable(described) else described
        if isinstance(stream, int) and stream:
            lib.nvtxbridge_cuda_wait_stream(stream)
        else:
            lib.nvtxbridge_cuda_wait()

    def read_device_regions(self, address_of: Callable[[str], int], wait: Callable[[], object]) -> None:
        """Count the device regions of a module that the framework has just loaded into the current CUDA context.

        address_of: gives the address of the module's variable with that name, or 0 if it has none. It is kept
            until `uninstall()`, and must keep the module loaded.
        wait: waits for the framework's current stream. From now on it is called before and after each kernel.
        """
        if not self._device_tables:
            self._device_tables = DeviceTables(self._framework, self.guard(wait))
            self._whole_undo.callback(self._device_tables.close)
        self._device_tables.add(address_of)

    def follow_captures(self, owner: type, begin: str, *ends: str) -> None:
        """Name the methods with which an object of that class begins and ends the capture of a CUDA graph. A window
        then does not wait for the GPU meanwhile, and a later one knows the ranges of the capture."""
        captures = Captures(lib.nvtxbridge_count_captures)
        self.intercept(owner, begin, captures.begin)
        for end in ends:
            self.intercept(owner, end, captures.end)
        self.on_uninstall(captures.forget_all)

    def when_imported(self, module: str, attach: Callable[[ModuleType], object]) -> None:
        """Call `attach(module)` once the program has imported it. For parts of a framework that are slow to
        import. If `attach` fails, only its own work is rolled back."""

        def attach_part() -> None:
            with self._transaction():
                attach(sys.modules[module])

        failure = f"the {self._name} connector does not cover {module}"
        self._undo.callback(_imports.try_when_imported(module, attach_part, failure))

    def skip_frames_of(self, *packages: str) -> None:
        """Name packages, besides the one named like the connector, that belong to the framework. Their lines are
        never a call site. A name with a slash is a part of a path, for files that the framework generates."""
        for package in packages:
            if "/" in package:
                calls.skip_folder(package)
                continue
            calls.skip_folder(f"-packages/{package.replace('.', '/')}/")
            for folder in getattr(sys.modules.get(package), "__path__", ()):  # as in a source checkout
                calls.skip_folder(f"{folder}/")

    def map_lines(self, code: CodeType, origins: Mapping[int, _origins.Origin]) -> None:
        """Tell what the lines of a function that a compiler generated stand for. A range that begins while such a
        line runs has its origin as the call site. A later call for the same code replaces this one."""
        calls.map_lines(code, tuple((line, _origins.spell(origins[line])) for line in sorted(origins)))

    def store_schedule(self, names: Sequence[str], steps: Sequence[object], origins: Sequence[_origins.Origin]) -> None:
        """Tell in which order a program that XLA compiled launches its kernels (docs/connectors.md). The report
        matches that to the kernels in the calls that have one of these names."""
        _schedules.store(names, steps, origins)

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
            contain(error, f"the {self._name} connector did not detach cleanly: {describe(error)}")
