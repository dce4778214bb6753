"""A recording's nodes with their names, which both the totals and the timeline refer to."""

from nvtxbridge import _constants as c
from nvtxbridge._kinds import KINDS
from nvtxbridge._messages import decode
from nvtxbridge.report.model.process import Key
from nvtxbridge.report.readers.recording import layout

_KIND_NAMES = {kind.number: kind.name for kind in KINDS.values()}
_COUNTER_KINDS = {kind.name for kind in KINDS.values() if kind.shape == "counter"}


class Tree:
    """`nodes` and `keys` run in step, in the order of the nodes' ids."""

    def __init__(self, file: layout.File) -> None:
        # Nodes before names: a program that still runs writes each name before the first node that uses it.
        self.nodes = file.records(c.NODE_CHUNK, layout.NODE)
        self.keys: list[Key] = []
        self.labels: dict[Key, bytes] = {}
        self.frameworks: dict[Key, str] = {}
        self.metadata: dict[str, str] = {}
        self.has_unknown_kinds = False
        names = self._read_names(file)
        for number, node in enumerate(self.nodes, c.FIRST_NODE):
            if node.name not in names and not file.has(c.FINISHED):
                break  # its name is in a chunk that was added after the header was read
            if node.id != number or node.name not in names:
                raise file.damaged("its call tree makes no sense")
            self.keys.append(names[node.name])
        del self.nodes[len(self.keys) :]

    def _read_names(self, file: layout.File) -> dict[int, Key]:
        names = {}
        for number, kind, name, label, framework in file.texts():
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
