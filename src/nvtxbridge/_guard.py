"""Stands between the program and a connector's functions, so that none of their errors reaches the program."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from nvtxbridge._messages import contain

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


class _Call:
    """The framework's own function, which remembers how it ended."""

    __slots__ = ("_function", "error", "has_ended", "result")

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self.has_ended = function, False
        self.result: Any = None
        self.error: Exception | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            self.result, self.error = self._function(*args, **kwargs), None
        except Exception as error:
            self.error = error
            raise
        finally:
            self.has_ended = True
        return self.result


class Guard:
    def __init__(self, connector: str) -> None:
        self._connector = connector
        self._failed: set[str] = set()

    def _contain(self, hook: object, error: Exception) -> None:
        name = getattr(hook, "__name__", type(hook).__name__)
        message = f"the {self._connector} connector's hook {name} raised {error!r}; the program goes on"
        contain(error, None if name in self._failed else message)
        self._failed.add(name)

    def hook(self, hook: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result | None]:
        @functools.wraps(hook)
        def guarded(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result | None:
            try:
                return hook(*args, **kwargs)
            except Exception as error:
                self._contain(hook, error)
                return None

        return guarded

    def around(self, original: Callable[..., Any], around: Callable[..., Any]) -> Callable[..., Any]:
        """If `around` fails, the caller still gets what `original` returns or raises, from a single call."""

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            call = _Call(original)
            try:
                try:
                    return around(call, *args, **kwargs)
                except Exception as error:
                    if error is call.error:
                        raise
                    self._contain(around, error)
                if call.error is not None:
                    raise call.error
                return call.result if call.has_ended else original(*args, **kwargs)
            finally:
                call.error = None  # its traceback holds this frame, and the cycle would keep the arguments alive

        return wrapper
