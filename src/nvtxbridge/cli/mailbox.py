"""The files through which `nvtxbridge capture` talks to a job's launchers, on whichever machines they run.

One file holds the request, and each launcher has one for its answer. All are made at the start and rewritten in
place. So they need no more room later, and a network file system shows a change as soon as a file is opened."""

import contextlib
import json
import os
import time
from pathlib import Path
from typing import Any

from nvtxbridge._messages import DAMAGED, Error

SUFFIX = ".capture"
POLL_S = 0.25
PATIENCE_S = 20
"""Either side writes a new `beat` as long as it waits or works. After this long without one, it is gone."""
_BYTES = 8192
LONGEST_TEXT = 1200

Message = dict[str, Any]


def read(file: Path) -> Message | None:
    """None while it is being written, and for a file of another user."""
    with contextlib.suppress(OSError, *DAMAGED), file.open("rb") as opened:
        if os.fstat(opened.fileno()).st_uid == os.geteuid() and isinstance(found := json.load(opened), dict):
            return found
    return None


def write(file: Path, message: Message) -> None:
    descriptor = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    with open(descriptor, "wb") as opened:
        opened.write(json.dumps(message | {"beat": time.monotonic_ns()}).encode().ljust(_BYTES))
        opened.truncate()  # the last message may have been longer


class Mailbox:
    def __init__(self, folder: Path) -> None:
        self.folder, self.request = folder, folder / "request"

    @property
    def is_own(self) -> bool:
        return self.folder.lstat().st_uid == os.geteuid()

    def check_owner(self) -> None:
        if not self.is_own:
            raise Error(f"{self.folder} belongs to another user, and only a job's owner can capture it")

    def join(self, rank: int) -> Path:
        """Returns the file for that rank's answers."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        self.check_owner()
        if not self.request.exists():
            write(self.request, {})
        (self.folder / "lock").touch()
        write(answer := self.folder / f"rank{rank}", {})
        return answer

    def answers(self) -> list[Path]:
        return sorted(self.folder.glob("rank*"), key=lambda file: (len(file.name), file.name))


class Pulse:
    """Tells whether the other side still writes. The machines' clocks need not agree."""

    def __init__(self) -> None:
        self._beat, self._seen = None, time.monotonic()

    def is_alive(self, message: Message | None) -> bool:
        if message and message.get("beat") != self._beat:
            self._beat, self._seen = message.get("beat"), time.monotonic()
        return time.monotonic() - self._seen < PATIENCE_S
