"""A recording's nodes with their names, which both the totals and the timeline refer to."""

import re
from typing import NamedTuple

from nvtxbridge import _constants as c
from nvtxbridge._kinds import KINDS
from nvtxbridge._messages import decode
from nvtxbridge.report.model.keys import WORK, Key
from nvtxbridge.report.model.process import ROOT, Source
from nvtxbridge.report.readers.recording import layout
from nvtxbridge.report.symbols import sites

_KIND_NAMES = {kind.number: kind.name for kind in KINDS.values()}
_COUNTER_KINDS = {kind.name for kind in KINDS.values() if kind.shape == "counter"}
_NO_DURATION = {kind.name for kind in KINDS.values() if kind.shape in ("counter", "mark", "sample", "work")}


class Outline(NamedTuple):
    """What a tree is made from. The ranks of a job mostly have the same one."""

    nodes: tuple[tuple[int, ...], ...]
    """The columns id, parent, name, shared, site and off_main_thread."""
    texts: tuple[bytes, ...]
    sites: tuple[bytes, ...]

    @staticmethod
    def of(file: layout.File, nodes: bytes) -> "Outline":
        """Read the nodes first: a program that still runs writes each name before the first node that uses it."""
        fields = layout.Columns(layout.NODE, nodes)
        columns = (tuple(fields[name]) for name in ("id", "parent", "name", "shared", "site", "off_main_thread"))
        return Outline(tuple(columns), tuple(file.chunks(c.TEXT_CHUNK)), tuple(file.chunks(c.SITE_CHUNK)))


class Tree:
    """Its lists run in step, in the order of the nodes' ids."""

    def __init__(
        self, file: layout.File, outline: Outline, source: Source, skip_frames: re.Pattern[str] | None
    ) -> None:
        self.keys: list[Key] = []
        self.parents: list[int] = []
        """An index, or ROOT."""
        self.labels: dict[Key, bytes] = {}
        self.frameworks: dict[Key, str] = {}
        self.metadata: dict[str, str] = {}
        self.has_unknown_kinds = False
        names = self._read_names(file, outline)
        self.marker = self.metadata.pop(c.MARKER_KEY, None)
        ids, parents, name_ids, self.shared, site_ids, self.off_main_thread = outline.nodes
        for expected, (number, parent, name) in enumerate(zip(ids, parents, name_ids, strict=True), c.FIRST_NODE):
            if name not in names and not file.has(c.FINISHED):
                break  # its name is in a chunk that was added after the header was read
            is_placed = parent == 0 or (
                c.FIRST_NODE <= parent < expected and not self.is_counter(self.keys[parent - c.FIRST_NODE])
            )
            if number != expected or name not in names or not is_placed:
                raise file.damaged("its call tree makes no sense")
            self.keys.append(names[name])
            self.parents.append(parent - c.FIRST_NODE if parent else ROOT)
        texts = {number: text for number, _, text, *_ in file.texts(outline.sites)}
        uses = zip(self.keys, map(self.frameworks.__getitem__, self.keys), site_ids, strict=False)
        self.all_sites = sites.resolve(texts, source, uses, skip_frames)
        self.sites = list(map(self.all_sites.by_id.get, site_ids[: len(self.keys)]))
        self.counters = [index for index, key in enumerate(self.keys) if key.kind in _COUNTER_KINDS]
        self.work = [index for index, key in enumerate(self.keys) if key.kind == WORK]
        self.ranges = [index for index, key in enumerate(self.keys) if key.kind not in _NO_DURATION]
        self.outermost = [index for index in self.ranges if self.parents[index] == ROOT]
        compiling = (index for index, key in enumerate(self.keys) if key.kind == "compile")
        self.compilations = [index for index in compiling if not self._lies_in_compilation(index)]
        self.has_spans = any(self.shared[index] for index in self.outermost)

    def _read_names(self, file: layout.File, outline: Outline) -> dict[int, Key]:
        names = {}
        for number, kind, name, label, framework in file.texts(outline.texts):
            if number == 0:
                self.metadata[decode(name)] = decode(label)
                continue
            self.has_unknown_kinds |= kind not in _KIND_NAMES
            key = names[number] = Key(decode(name), _KIND_NAMES.get(kind) or f"kind {kind}")
            self.frameworks[key] = decode(framework)
            if label:
                self.labels[key] = label
        return names

    @staticmethod
    def is_counter(key: Key) -> bool:
        return key.kind in _COUNTER_KINDS

    def _lies_in_compilation(self, node: int) -> bool:
        while (node := self.parents[node]) != ROOT:
            if self.keys[node].kind == "compile":
                return True
        return False
