"""Keeps long columns in temporary files, so that only the block which is worked on needs memory.

Such a column is an ordinary array, mapped from a file that has no name. What is read of it stays in the process until
`release`. So a long trace needs little memory as long as the passes go through it in `blocks`."""

import contextlib
import mmap
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import DTypeLike, NDArray

BLOCK = 1 << 17
"""In rows."""
MOST_BYTES = 1 << 23
"""Of a column that stays in memory."""
_CAN_RELEASE = hasattr(mmap, "MADV_DONTNEED")
_mappings: "weakref.WeakSet[mmap.mmap]" = weakref.WeakSet()
_lock = threading.Lock()


def release() -> None:
    """Nothing is lost: the pages come back from the file when they are used again."""
    if _mappings:
        with _lock:
            for mapping in _mappings:
                mapping.madvise(mmap.MADV_DONTNEED)


def blocks(length: int) -> Iterator[slice]:
    """There is at least one, so that an empty column gives an empty result of the right type."""
    for first in range(0, max(length, 1), BLOCK):
        yield slice(first, min(first + BLOCK, length))
        if length > BLOCK:
            release()


def _new_file() -> BinaryIO:
    import tempfile  # late: most reports need none

    # On many systems /tmp is itself in memory.
    takes_var = not os.environ.get("TMPDIR") and os.access("/var/tmp", os.W_OK)
    return tempfile.TemporaryFile(prefix="nvtxbridge-", dir="/var/tmp" if takes_var else None, buffering=0)


class Column:
    """One that is made part by part. If the disk has no room for it, it stays in memory."""

    def __init__(self, dtype: DTypeLike = np.int64) -> None:
        """It takes the type of its parts, and has this one only if it gets none."""
        self._parts: list[NDArray[Any]] = []
        self._bytes = 0
        self._file: BinaryIO | None = None
        self._written = 0
        self._type: np.dtype[Any] = np.dtype(dtype)
        self._may_write = _CAN_RELEASE

    def append(self, values: NDArray[Any]) -> None:
        if not len(values) and self._bytes:
            return
        if not self._bytes:
            self._parts, self._type = [], values.dtype
        elif values.dtype != self._type and (wider := np.promote_types(self._type, values.dtype)) != self._type:
            self._start_again(wider)
        self._parts.append(values)
        self._bytes += len(values) * self._type.itemsize
        if self._may_write and self._bytes > MOST_BYTES:
            try:
                self._write()
            except OSError:
                self._may_write = False
                self._start_again(self._type)

    def _write(self) -> None:
        """Written, and not stored through the mapping: there a full disk would raise SIGBUS."""
        self._file = self._file or _new_file()
        while self._parts:
            for rows in blocks(len(self._parts[0])):
                data = np.ascontiguousarray(self._parts[0][rows], self._type).view(np.uint8)
                if self._file.write(data.data) != len(data):
                    raise OSError("the disk is full")
            self._written += len(self._parts.pop(0))

    def _start_again(self, dtype: np.dtype[Any]) -> None:
        if self._file:
            self._parts.insert(0, self._from_file(self._file))
        self._type, self._bytes = dtype, sum(map(len, self._parts)) * dtype.itemsize

    def _from_file(self, file: BinaryIO) -> NDArray[Any]:
        length, self._file, self._written = self._written, None, 0
        with file:
            with contextlib.suppress(OSError, ValueError):  # not every file system can map a file
                mapping = mmap.mmap(file.fileno(), length * self._type.itemsize) if length else None
                if mapping:
                    with _lock:
                        _mappings.add(mapping)
                    return np.ndarray(length, self._type, mapping)
            file.seek(0)
            return np.fromfile(file, self._type, length)

    def finish(self) -> NDArray[Any]:
        if self._file:
            return self._from_file(self._file)
        parts, self._parts = self._parts, []
        return np.concatenate(parts, dtype=self._type) if parts else np.empty(0, self._type)


def collected(parts: Iterable[NDArray[Any]]) -> Any:
    """As np.concatenate."""
    column = Column()
    for values in parts:
        column.append(values)
    return column.finish()


def by_block(function: Callable[..., Any], *columns: NDArray[Any]) -> Any:
    """function(*columns), for a function that looks at each row alone."""
    if len(columns[0]) <= BLOCK:
        return function(*columns)
    return collected(function(*(values[rows] for values in columns)) for rows in blocks(len(columns[0])))


def full(length: int, value: int, dtype: DTypeLike = np.int64) -> Any:
    """As np.full."""
    if length * np.dtype(dtype).itemsize <= MOST_BYTES:
        return np.full(length, value, dtype)
    return collected(np.full(rows.stop - rows.start, value, dtype) for rows in blocks(length))


def stored(values: NDArray[Any]) -> Any:
    """The same values, in a file if they are many."""
    if values.nbytes <= MOST_BYTES:
        return values
    base: Any = values
    while isinstance(base, np.ndarray):
        base = base.base
    return values if isinstance(base, mmap.mmap) else collected([values])
