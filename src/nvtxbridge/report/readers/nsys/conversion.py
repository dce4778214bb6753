"""The exports of nsys's reports, which only nsys can make."""

import shutil
import weakref
from pathlib import Path
from typing import Any


class Exports:
    """Keeps each export in the temporary folder for as long as it lives itself, since a timeline needs it again."""

    def __init__(self) -> None:
        self._made: dict[Path, Path] = {}

    def __reduce__(self) -> Any:
        return Exports, ()

    def of(self, report: Path) -> Path:
        import tempfile  # late, like the next: most inputs need no nsys

        from nvtxbridge.nsight.export import export_sqlite

        report = report.absolute()
        if report not in self._made or not self._made[report].exists():
            self._made[report] = Path(tempfile.mkdtemp(prefix="nvtxbridge-"), "export.sqlite")
            weakref.finalize(self, shutil.rmtree, self._made[report].parent, ignore_errors=True)
            export_sqlite(report, self._made[report])
        return self._made[report]

    def make_room(self, export: Path) -> None:
        """The next rank's export may need it."""
        if shutil.disk_usage(export).free < 4 * export.stat().st_size:
            export.unlink()
