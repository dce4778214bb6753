"""The user's own ranges. The context manager is native; what it needs only now and then is here."""

import contextlib
import functools
import inspect
import sys
import types
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import TYPE_CHECKING, Any

from nvtxbridge import _compilers, _native
from nvtxbridge._kinds import KINDS
from nvtxbridge._native import calls

_PYTHON = 0
_MARK = KINDS["mark"].number


class _UnmarkedRegion(contextlib.nullcontext):  # type: ignore[type-arg]
    """Keeps an annotated program running where the library could not be built."""

    def __new__(cls, name: object = None, color: object = None, **work: object) -> Any:
        return name if callable(name) else super().__new__(cls)

    def __init__(self, name: object = None, color: object = None, **work: object) -> None:
        super().__init__(self)

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function


if TYPE_CHECKING:
    from nvtxbridge._calls import region as region
else:
    region = _UnmarkedRegion if _native.missing else calls.region


def mark(name: str) -> None:
    """Note a moment on the timeline."""
    if not _native.missing and not _compilers.is_tracing():
        calls.begin(name, _MARK, _PYTHON, None)


if not _native.missing:
    _compilers.prepare(mark)


@functools.lru_cache(maxsize=256)
def to_argb(color: str | int) -> int:
    if not isinstance(color, int):
        try:
            from nvtx.colors import color_to_hex  # imported late, since nvtx imports NumPy
        except ImportError:  # a Python that borrows nvtxbridge from an isolated install has no nvtx
            return 0
        try:
            color = int(color_to_hex(color))
        except (TypeError, ValueError) as error:
            raise ValueError(f"unknown color {color!r}: give a name that nvtx knows, or 0xRRGGBB") from error
    return color if color >> 24 else color | 0xFF000000


def _first_step(inner: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """Unseen by the event loop, which would close the generator while its wrapper does so too."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda generator: None)
    try:
        return inner.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def _around_async_generator(function: Callable[..., Any], new_region: Callable[[], region]) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        with new_region():
            async with contextlib.aclosing(function(*args, **kwargs)) as inner:
                step = _first_step(inner)
                while True:
                    try:
                        item = await step
                    except StopAsyncIteration:
                        return
                    try:
                        step = inner.asend((yield item))
                    except GeneratorExit:
                        raise
                    except BaseException as error:
                        step = inner.athrow(error)

    return wrapper


def remake(name: str | None, argb: int, work: dict[str, Any] | None) -> region:
    return region(name, color=argb or None, **(work or {}))


def decorate(function: Callable[..., Any], name: str | None, argb: int, work: dict[str, Any] | None) -> Any:
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(decorate(function.__func__, name, argb, work))
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"region() decorates functions, not {function!r}")
    label = str(getattr(function, "__qualname__", type(function).__name__)) if name is None else name
    # Calls that can be suspended get one each: in a shared one, thousands of tasks would search for their entries.
    new_region = functools.partial(region, label, color=argb or None, **(work or {}))
    marked = new_region()

    def plain(*args: Any, **kwargs: Any) -> Any:
        with marked:
            return function(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with new_region():
            return (yield from function(*args, **kwargs))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        with new_region():
            return await function(*args, **kwargs)

    # Real functions, not the native wrapper: recursion through that would use up the C stack.
    wrapper: Callable[..., Any] = plain
    plain.__code__ = plain.__code__.replace()  # Dynamo keeps what it compiled by code, and only eight versions of each
    if inspect.isgeneratorfunction(function):
        is_awaitable = getattr(getattr(function, "__code__", None), "co_flags", 0) & inspect.CO_ITERABLE_COROUTINE
        wrapper = types.coroutine(generator) if is_awaitable else generator
    elif inspect.iscoroutinefunction(function):
        wrapper = coroutine
    elif inspect.isasyncgenfunction(function):
        wrapper = _around_async_generator(function, new_region)
    return functools.wraps(function, updated=("__dict__",) if inspect.isroutine(function) else ())(wrapper)
