"""The library's count of a process's steps; see c/core/window/format.h. A file may hold several."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from nvtxbridge import _constants as c
from nvtxbridge._messages import decode
from nvtxbridge.report.model import windows
from nvtxbridge.report.model.windows import Moment, Window
from nvtxbridge.report.readers.recording.layout import Record

SUFFIX = c.STEPS_SUFFIX
_HEADER, _MOMENT, _REPEATED = map(Record, ("steps_header", "moment", "repeated"))
_REPEATED_AT = _HEADER.size + c.MOMENTS * _MOMENT.size
SIZE = _REPEATED_AT + c.REPEATED * _REPEATED.size
_TOO_MANY = 1 << 62


def _text(padded: bytes) -> str:
    return decode(padded.partition(b"\0")[0])


class Count(NamedTuple):
    header: Any
    data: bytes

    @property
    def marker(self) -> str | None:
        return _text(self.header.marker) or None

    @property
    def steps(self) -> int:
        header = self.header
        return int(max(header.calls - header.calls_before, 0) // max(header.calls_per_step, 1))

    @property
    def moments(self) -> list[Moment]:
        """A running process may be thinning them out, so only those that are in order count."""
        found: list[Moment] = []
        end = _HEADER.size + min(self.header.moment_count, c.MOMENTS) * _MOMENT.size
        for moment in _MOMENT.all_in(self.data[_HEADER.size : end]):
            if not found or all(own >= before for own, before in zip(moment, found[-1], strict=True)):
                found.append(Moment(*moment))
        return found

    @property
    def repeated(self) -> dict[str, int]:
        """The outermost names come first."""
        return {_text(entry.name): entry.count for entry in _REPEATED.all_in(self.data[_REPEATED_AT:]) if entry.count}

    @property
    def window(self) -> Window:
        header, moments = self.header, self.moments
        first, last = (header.first, header.last) if header.last else (self.steps + 1, self.steps + 1)
        near, history = windows.near(moments, first, last), windows.history(moments)
        return Window(
            header.first or None,
            self.marker,
            max(header.calls_per_step, 1),
            header.open_ranges,
            header.window_ns or None,
            self.steps,
            near,
            header.backlog_ns,
            history,
        )


def read(file: Path) -> Iterator[Count]:
    """A file that is missing or damaged costs only the times outside the window, so it gives nothing."""
    with contextlib.suppress(OSError), file.open("rb") as opened:
        while len(data := opened.read(SIZE)) == SIZE:
            header = _HEADER.at(data)
            is_known = header.magic == c.STEPS_MAGIC.encode() and header.version <= c.STEPS_VERSION
            if is_known and max(header.calls, header.first, header.last, header.window_ns) < _TOO_MANY:
                yield Count(header, data)


def is_damaged(file: Path) -> bool:
    with contextlib.suppress(OSError):
        return max(file.stat().st_size // SIZE, 1) > len(list(read(file)))
    return False


def beside(profile: Path, pid: int) -> Count | None:
    return next((count for count in read(profile.with_suffix(SUFFIX)) if count.header.pid == pid), None)


def why_no_window(counts: list[Count], origin: str = "") -> str:
    """`origin` says where the marker came from."""
    count = max(counts, key=lambda count: (count.steps, len(count.repeated)), default=None)
    if count and count.steps:
        cause = f"there were only {count.steps:,} steps of {count.marker}{origin}"
    elif count and count.marker:
        cause = f"there was no step of {count.marker}{origin}"
    else:
        cause = "no PyTorch optimizer made a step, and no marker is known"
    others = {name: times for name, times in count.repeated.items() if name != count.marker} if count else {}
    if not others:
        return f"{cause}. No {'other range' if count and count.steps else 'range'} of the bridge repeats"
    listed = ", ".join(f"{name} ({times:,} times)" for name, times in others.items())
    return f"{cause}. These ranges repeat, and --marker takes any of them: {listed}"
