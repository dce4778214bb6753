"""Tables for a terminal or a pipe. Each row is one line, and names are never read as markup."""

import io
import os
import shutil
import textwrap
from collections.abc import Iterable, Sequence
from typing import TextIO

from nvtxbridge._messages import printable

_KIND_STYLES = {"region": "blue", "section": "blue", "copy": "yellow", "fence": "red", "compile": "magenta"}
_WIDEST_PADDED = 80
GAP = "  "


def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


class Screen:
    def __init__(self, out: TextIO) -> None:
        self._out, self.is_terminal = out, out.isatty()
        self.width: int | None = None
        """None in a pipe, whose lines may be of any length."""
        if self.is_terminal:
            from rich.console import Console  # late: it takes longer to import than a pipe's table to write

            self._console = Console(file=out, force_jupyter=False)
            self.width = self._console.width
        elif "COLUMNS" in os.environ:
            self.width = shutil.get_terminal_size().columns

    def _styled(self, text: str, style: str) -> str:
        if not (self.is_terminal and style):
            return text
        with self._console.capture() as captured:
            self._console.out(text, style=style, end="", highlight=False)
        return captured.get()

    def blank_line(self) -> None:
        self._out.write("\n")

    def table(
        self,
        headings: Sequence[str],
        columns: Sequence[Sequence[str]],
        left: Iterable[int] = (0, 1),
        has_kinds: bool = True,
    ) -> None:
        """The first column has the names, and the second any kinds. Those not in `left` are aligned to the right."""
        cells = [[heading, *column] for heading, column in zip(headings, columns, strict=True)]
        texts = {index % len(cells) for index in left}
        for index, column in enumerate(cells):
            if index not in texts:
                width = max(map(len, column))
                cells[index] = [cell.rjust(width) for cell in column]
                continue
            column = list(map(printable, column))
            widths = list(map(width_of, column))
            # A name that is too long pushes only its own line out.
            room = _WIDEST_PADDED
            if self.width and index == 0:
                others = cells[1 : -1 if len(cells) - 1 in texts else None]
                room = self.width - sum(max(map(len, other)) + len(GAP) for other in others)
            width = max((width for width in widths if width <= room), default=0)
            cells[index] = [cell + " " * (width - own) for cell, own in zip(column, widths, strict=True)]
        if self.is_terminal and has_kinds:
            cells[1][1:] = (self._styled(kind, _KIND_STYLES.get(kind.strip(), "green")) for kind in cells[1][1:])
        heading, *lines = (GAP.join(line).rstrip() for line in zip(*cells, strict=True))
        self._out.write("\n".join([self._styled(heading, "bold"), *lines, ""]))

    def sentences(self, sentences: Iterable[str], style: str = "") -> None:
        for sentence in map(printable, sentences):
            lines = textwrap.wrap(sentence, self.width, break_on_hyphens=False) if self.width else [sentence]
            self._out.writelines(self._styled(line, style) + "\n" for line in lines)

    def draft(self) -> "Screen":
        """A screen like this one, whose lines are only counted."""
        draft = Screen(io.StringIO())
        draft.width = self.width
        return draft

    @property
    def lines_drafted(self) -> int:
        assert isinstance(self._out, io.StringIO)
        return self._out.getvalue().count("\n")

    def paragraph(self, sentences: Sequence[str], style: str = "") -> None:
        if sentences:
            self.blank_line()
            self.sentences(sentences, style)
