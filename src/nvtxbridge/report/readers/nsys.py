"""Nsight Systems' reports and their SQLite exports."""

import functools
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nvtxbridge._messages import decode
from nvtxbridge.report.model.process import Counter, Process, Since, Source
from nvtxbridge.report.model.timeline import Batch
from nvtxbridge.report.readers import backward_thread, categories, device_regions, losses, memory, nsys_tables
from nvtxbridge.report.readers.gpu_work import THREAD_MASK
from nvtxbridge.report.readers.nsys_process import Analysis
from nvtxbridge.report.readers.nsys_profile import Profile


class _Input:
    """A file, which is read again for the timeline. A report's export is kept for that while any source needs it."""

    def __init__(self, file: Path, is_export: bool, since: Since | None) -> None:
        self._shown_as, self._file, self._is_export, self._since = file, file.absolute(), is_export, since
        self._export: Path | None = None
        self._profile: Profile | None = None
        self._unread: set[int] = set()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_export": None, "_profile": None, "_unread": set()}

    def _exported(self) -> Path:
        from nvtxbridge.nsight.export import export_sqlite  # late: an export needs no nsys

        if self._export is None or not self._export.exists():
            self._export = Path(tempfile.mkdtemp(prefix="nvtxbridge-"), "export.sqlite")
            weakref.finalize(self, shutil.rmtree, self._export.parent, ignore_errors=True)
            export_sqlite(self._file, self._export)
        return self._export

    def load(self) -> Profile:
        file = self._file if self._is_export else self._exported()
        with nsys_tables.opened(file, self._shown_as) as export:
            profile = Profile(export)
        if not self._is_export and shutil.disk_usage(file).free < 4 * file.stat().st_size:
            file.unlink()  # the next rank's export needs the room
        return profile

    def timeline(self, number: int) -> Iterator[Batch]:
        """One reading serves all of the file's processes."""
        if self._profile is None or number not in self._unread:
            self._profile = self.load()
            self._unread = set(self._profile.processes)
        profile = self._profile
        self._unread.discard(number)
        if not self._unread:
            self._profile = None
        yield from Analysis(profile, number, _describe(profile, number, self._file), self._since).timeline()


def _describe(profile: Profile, number: int, file: Path) -> Process:
    run = profile.notes["run"]
    source = Source(file=str(file), format="nsys", pid=number & THREAD_MASK, program=profile.programs.get(number, ""))
    source.origin_ns, source.idle_ns, source.run = profile.origin_ns, profile.idle_ns, decode(run.get(b"id", b""))
    at_start = profile.events.categories.get(number, {}).get(categories.RANK, b"")
    source.rank, source.ranks = categories.rank(profile.notes["rank"].get(b"%d" % source.pid, at_start))
    source.sampled, source.synced = b"sampled" in run, b"synced" in run
    source.uses_gpu, source.may_be_fork = profile.uses_gpu, profile.traced_forks
    if run.get(b"sampled", b"").isdigit():
        source.every = int(run[b"sampled"])
    process = Process(source, from_bridge=profile.from_bridge, losses=list(profile.losses(number)))
    sites = profile.sites_of(number, source)
    losses.add_to(process, losses.by_pid(profile.notes["loss"]).get(source.pid, ()), sites.by_id)
    process.notes += sites.notes
    process.memory = memory.from_facts(profile.notes["memory"], source.pid, sites.by_id)
    process.metadata = {decode(key): decode(value) for key, value in profile.notes["metadata"].items()}
    for name, _, values in profile.samples.get(number, []):
        process.counters[name] = Counter(len(values), float(values.min()), float(values.max()))
    return process


def _add_device_regions(process: Process, profile: Profile, since: Since | None) -> None:
    source = process.source
    regions, is_final = device_regions.from_facts(profile.notes["device"], source.pid)
    device_regions.add_to(process, regions, since)
    if profile.has_gpu_work and any(region.every for region in process.device_regions):
        process.notes.append("the bridge's small copies of the device regions' counts are among the copies shown.")
    if not is_final or (regions and profile.began_late):
        process.notes.append("the counts of device regions are for another part of the run than nsys collected.")
    if regions and not since and not profile.began_late:  # a pass knows its launch only by its number
        source.passes = functools.partial(device_regions.passes_from_facts, regions, profile.notes["pass"], source.pid)


def _read(file: Path, is_export: bool, since: Since | None) -> Iterator[Process]:
    given = _Input(file, is_export, since)
    profile = given.load()
    for number in profile.processes:
        process = _describe(profile, number, file)
        process.source.timeline = functools.partial(given.timeline, number)
        backward_thread.join_to_its_caller(profile, number, process)
        Analysis(profile, number, process, since).add_up()
        _add_device_regions(process, profile, since)
        yield process
    # Losses and device regions must be told even if nothing else is left of their process.
    told = (*losses.by_pid(profile.notes["loss"]), *device_regions.pids(profile.notes["device"]))
    silent = {number & THREAD_MASK: number for number in (*told, *profile.bridge_processes())}
    for number in profile.processes:
        silent.pop(number & THREAD_MASK, None)
    for number in sorted(silent.values()) or [0] * (not profile.processes):
        _add_device_regions(process := _describe(profile, number, file), profile, since)
        if process.losses or process.device_regions:
            yield process


def read_sqlite(file: Path, since: Since | None = None) -> Iterator[Process]:
    return _read(file, True, since)


def read_report(file: Path, since: Since | None = None) -> Iterator[Process]:
    return _read(file, False, since)
