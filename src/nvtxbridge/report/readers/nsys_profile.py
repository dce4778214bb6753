"""All that the reports use of one nsys export, in memory."""

import re
from collections.abc import Iterator

import numpy as np

from nvtxbridge.report.model.process import Source
from nvtxbridge.report.readers import categories, naming, sites
from nvtxbridge.report.readers.arrays import Flags, distinct
from nvtxbridge.report.readers.nsys_events import Events
from nvtxbridge.report.readers.nsys_tables import THREAD_BITS, Export

_FAILED_IMPORT = re.compile("Error when processing events|NVTX annotations were discarded")
_NOT_FLUSHED = "Not all NVTX events might have been collected"


class Profile:
    def __init__(self, export: Export) -> None:
        self.events = Events(export)
        self.has_gpu_work = export.has_gpu_work
        self.uses_gpu = True if export.has_gpu_work else False if export.traced_cuda() else None
        self.work, self.symbols = export.work()
        named = naming.name_symbols(self.symbols.values())
        self.kernel_names = {number: named[symbol] for number, symbol in self.symbols.items()}
        self.directions = export.directions()
        self.calls = export.cuda_calls()
        self.call_names = export.strings(self.calls.name)
        self.nodes = export.graph_nodes()
        self.mpi_calls = export.mpi_calls()
        self.samples = export.samples()
        self.notes = export.notes()
        self.origin_ns, self.programs = export.origin_ns(), export.programs()
        self.traced_forks = export.traced_forks()
        self.began_late = export.began_late()
        self._diagnostics = export.diagnostics()
        self._lost_session_files = export.lost_session_files()
        self._sites: dict[int, sites.Sites] = {}

        marked = {style.category for style in self.events.styles}
        self.from_bridge = any(map(categories.decode, marked))
        threads = self.events.threads
        self.idle_ns = min((int(part.start.min()) for parts in threads.values() for part in parts), default=0)
        owners = {thread >> THREAD_BITS for thread in threads} | set(self.samples)
        self.processes = sorted(owners.union(distinct(self.work.process)[0].tolist()))

    def threads_of(self, process: int) -> list[int]:
        return [thread for thread in self.events.threads if thread >> THREAD_BITS == process]

    def sites_of(self, process: int, source: Source) -> sites.Sites:
        if process not in self._sites:
            self._sites[process] = sites.resolve(categories.site_texts(self.events.categories.get(process, {})), source)
        return self._sites[process]

    def calls_named(self, pattern: str) -> Flags:
        return np.isin(self.calls.name, [number for number, name in self.call_names.items() if re.match(pattern, name)])

    def bridge_processes(self) -> list[int]:
        """Those in which the library ran, even if none of their ranges arrived."""
        return [process for process, named in self.events.categories.items() if any(map(categories.decode, named))]

    def _has_flushed(self, process: int | None) -> bool:
        """A traced fork flushes as it ends. If that call has arrived, so has what came before it."""
        if not self.traced_forks:
            return False
        own = np.flatnonzero(self.calls.thread >> THREAD_BITS == process)
        last = own[np.argsort(self.calls.start[own])[-2:]]  # the flush makes one call of its own
        return bool(self.calls_named("cuProfilerStop")[last].any())

    def losses(self, process: int | None) -> Iterator[str]:
        """What nsys itself lost."""
        if self._lost_session_files:
            yield (
                "nsys's temporary files were removed while it ran, so ranges and GPU work may be missing. "
                "An nsys of another version or container does that when it ends. Set TMPDIR to a folder of its own."
            )
        if any(_FAILED_IMPORT.search(text) for _, text in self._diagnostics):
            yield (
                "nsys failed to import some of its events, so ranges may be missing or have wrong names. "
                "With JAX, profile again with --nvtx-domain-exclude=TSL."
            )
        # nsys says the same of every process that outlives a capture range.
        is_cut_off = any(owner == process and text.startswith(_NOT_FLUSHED) for owner, text in self._diagnostics)
        if is_cut_off and not self.began_late and process in self.bridge_processes() and not self._has_flushed(process):
            yield (
                "a process was killed, left by _exit or outlived the collection, so nsys may have lost its last "
                "ranges. Let it exit normally (for a Pool: close() and join()), or use `nvtxbridge record`."
            )
