"""All that the reports use of one export."""

import functools

import numpy as np

from nvtxbridge._messages import decode
from nvtxbridge.report.model import progress, windows
from nvtxbridge.report.model.devices import Config
from nvtxbridge.report.readers.bridge import categories
from nvtxbridge.report.readers.nsys import activity, captures, communication, events, hardware
from nvtxbridge.report.readers.nsys.diagnostics import Diagnostics
from nvtxbridge.report.readers.nsys.events import Events
from nvtxbridge.report.readers.nsys.export import ID_MASK, Export
from nvtxbridge.report.trace.arrays import (
    NONE,
    Integers,
    Tally,
    extent,
    occurring,
    taken,
)
from nvtxbridge.report.trace.storage import blocks, by_block, collected, full
from nvtxbridge.report.trace.tables import Calls, Work


class Profile:
    def __init__(self, export: Export) -> None:
        progress.expect(sum(len(export.rowids(table)) for table in (events.TABLE, *activity.TABLES)))
        self.events = Events(export)
        self.work, self.process_of_work, self.work_names = activity.work(export)
        self.devices, self.gpu_ids, self.configs = hardware.devices(export), export.gpu_ids(), list[Config]()
        if any(self.devices.values()):
            self._add_launches(*hardware.launches(export))
        self.gpu_samples = hardware.samples(export)
        self.calls, self.process_of_call, self._flushes = activity.calls(export)
        self.nodes, self.process_of_node = activity.graph_nodes(export)
        self.communication, self.host = communication.read(export, self.events.domains), export.host()
        self.samples, self.facts = export.samples(), export.facts()
        self.gpus, self.thread_names = export.gpus(), export.thread_names()
        self.origin_ns, self.programs = export.origin_ns(), export.programs()
        self.traced_forks = export.traced_forks()
        self.has_gpu_work = len(self.work) > 0
        titles = (windows.from_title(decode(sort.text)) for sort in self.events.sorts if not sort.category)
        self.diagnostics = Diagnostics(export, self.has_gpu_work, next(filter(None, titles), None))
        could_tell = self.has_gpu_work or (export.traced_cuda() and not self.diagnostics.cuda_is_in_doubt)
        self.uses_gpu = self.has_gpu_work if could_tell else None

        self.from_bridge = any(map(categories.decode, {sort.category for sort in self.events.sorts}))
        self.idle_ns = min((extent(ranges.start)[0] for ranges in self.events.ranges.values()), default=0)
        captures.add_to(self.events, export, self.facts)
        self.processes = sorted({*self.events.ranges, *self.samples, *occurring(self.process_of_work)})
        named = self.events.categories
        self.bridge_processes = [process for process in named if any(map(categories.decode, named[process]))]
        """Those in which the library ran, even if none of their ranges arrived."""

    def _add_launches(self, grids: Integers, config: Integers, configs: list[Config]) -> None:
        """The kernels come first among the work."""
        if configs:
            others = len(self.work) - len(grids)
            self.work.blocks = collected([grids, full(others, 0, np.int32)])
            self.work.config = collected([config, full(others, NONE, np.int32)])
            self.configs = configs

    def work_of(self, process: int) -> Work:
        return self.work.where(by_block(lambda own: own == process, self.process_of_work))

    def calls_of(self, process: int) -> Calls:
        return self.calls.where(by_block(lambda own: own == process, self.process_of_call))

    def gpu_of(self, process: int, device: int) -> int:
        """nsys's own number. An old export does not say it, and then has the same numbers for all processes."""
        return self.gpu_ids.get(process & ID_MASK, {}).get(device, device)

    @functools.cached_property
    def _users(self) -> list[tuple[int, int]]:
        users = Tally()
        for rows in blocks(len(self.work)):
            users.add(self.process_of_work[rows], self.work.device[rows])
        return [(process, device) for process, device, _ in users.rows()]

    def foreign_work(self, process: int, device: int) -> tuple[Integers, Integers] | None:
        """When other processes used that GPU, if any did."""
        gpu, work = self.gpu_of(process, device), self.work
        others = [user for user in self._users if user[0] != process and self.gpu_of(*user) == gpu]
        if not others:
            return None
        rows = np.any([(self.process_of_work == other) & (work.device == own) for other, own in others], axis=0)
        return taken(work.start, rows), taken(work.end, rows)

    def has_flushed(self, process: int) -> bool:
        """A traced fork flushes as it ends. If that call has arrived, so has what came before it."""
        if not self.traced_forks:
            return False
        own = np.flatnonzero(self.process_of_call == process)
        last = own[np.argsort(self.calls.start[own])[-2:]]  # the flush makes one call of its own
        return bool(self._flushes[last].any())
