"""Follows a framework's captures of CUDA graphs."""

from collections.abc import Callable
from typing import Any


class Captures:
    """`begin` and `end` are for `Bridge.intercept`, on methods of the object that captures."""

    def __init__(self, count: Callable[[int], object]) -> None:
        self._count, self._capturing = count, set[int]()

    def _forget(self, owner_id: int) -> None:
        if owner_id in self._capturing:
            self._capturing.remove(owner_id)
            self._count(-1)

    def begin(self, original: Callable[..., Any], owner: object, *args: Any, **kwargs: Any) -> Any:
        if id(owner) in self._capturing:
            return original(owner, *args, **kwargs)
        self._capturing.add(id(owner))
        self._count(1)
        try:
            return original(owner, *args, **kwargs)
        except BaseException:
            self._forget(id(owner))
            raise

    def end(self, original: Callable[..., Any], owner: object, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(owner, *args, **kwargs)
        finally:
            self._forget(id(owner))

    def forget_all(self) -> None:
        for owner_id in list(self._capturing):
            self._forget(owner_id)
