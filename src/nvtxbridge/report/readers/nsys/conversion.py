"""The exports of nsys's reports, which only nsys can make."""

import shutil
import weakref
from pathlib import Path
from typing import Any


class Exports:
    """Keeps each export in the temporary folder for as long as it lives itself, since a timeline needs it again."""

    def __init__(self, shared: Path | None = None, free_at_first: int = 0) -> None:
        self._folder, self._free_at_first, self._is_shared = shared, free_at_first, False

    def __reduce__(self) -> Any:
        return Exports, (self._folder, self._free_at_first) if self._is_shared else ()

    def _own_folder(self) -> Path:
        import tempfile  # late, like the others: most inputs need no nsys

        if not (self._folder and self._folder.is_dir()):
            self._folder = Path(tempfile.mkdtemp(prefix="nvtxbridge-"))
            weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
            self._free_at_first = shutil.disk_usage(self._folder).free
        return self._folder

    def share(self) -> None:
        """From now on, the copies that this machine's workers get keep their exports here too."""
        self._own_folder()
        self._is_shared = True

    def of(self, report: Path) -> Path:
        import hashlib

        from nvtxbridge.nsight.export import export_sqlite

        export = self._own_folder() / f"{hashlib.sha256(bytes(report.absolute())).hexdigest()}.sqlite"
        if not export.exists():
            export_sqlite(report.absolute(), partial := export.with_suffix(".partial.sqlite"))
            partial.replace(export)
        return export

    def make_room(self, export: Path) -> None:
        """The next ranks' exports may need it, and half of the free space is left to other programs."""
        if shutil.disk_usage(export).free < max(4 * export.stat().st_size, self._free_at_first // 2):
            export.unlink()
