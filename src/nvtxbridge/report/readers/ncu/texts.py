"""The text of a kernel's source files, as long as it is what the kernel was compiled from."""

import contextlib
import functools
import os
from collections.abc import Mapping

from nvtxbridge import _sources
from nvtxbridge.report.model.keys import Site
from nvtxbridge.report.readers.ncu import origins
from nvtxbridge.report.symbols import region_scopes
from nvtxbridge.report.symbols.dwarf.line_tables import File

_BYTE_ORDER_MARK = 3


def _may_have_size(text: str, size: int) -> bool:
    """ncu may have changed the ends of lines, or what is not UTF-8."""
    length = len(text.encode(errors="replace"))
    return not text.isascii() or any(
        size - more in (0, _BYTE_ORDER_MARK) for more in (length, length + text.count("\n"))
    )


class Text:
    def __init__(self, path: str, imported: str | None, compiled: File | None, written_ns: int) -> None:
        """ncu imports a file as it is during the run, and `written_ns` is when that ended."""
        lines = _sources.split(imported) if imported else os.path.isabs(path) and _sources.read(path, written_ns)
        self._lines, self.is_missing, self.is_edited = lines or [], not lines, False
        # Python's compilers cache a kernel for as long as its own function stays the same.
        if lines and compiled and compiled.size and not path.endswith(".py"):
            if not _may_have_size(imported or "\n".join(self._lines), compiled.size):
                self._lines, self.is_edited = [], True
            with contextlib.suppress(OSError, ValueError):
                self.is_edited |= (compiled.modified_s + 1) * 10**9 <= os.stat(path).st_mtime_ns <= written_ns

    @functools.cached_property
    def scopes(self) -> list[region_scopes.Scope]:
        return region_scopes.find(self._lines)

    @functools.cached_property
    def _origins(self) -> Mapping[int, tuple[Site, str]]:
        return origins.of(self._lines)

    def at(self, site: Site) -> tuple[Site, str]:
        """The line as its author knows it, and its text."""
        has_text = 0 < site.line <= len(self._lines) and not self.is_edited
        return self._origins.get(site.line) or (site, self._lines[site.line - 1].strip() if has_text else "")
