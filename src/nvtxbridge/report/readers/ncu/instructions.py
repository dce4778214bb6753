"""What Nsight Compute's SourceCounters section counted for each instruction, by the user's line and region."""

import collections
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from nvtxbridge.report.model.inside import Cost, Costs, Counters
from nvtxbridge.report.model.keys import Key, Site
from nvtxbridge.report.readers.ncu import counters, subroutines
from nvtxbridge.report.readers.ncu.modules import Modules
from nvtxbridge.report.readers.ncu.texts import Text
from nvtxbridge.report.symbols import inlining, region_scopes
from nvtxbridge.report.symbols.cubins import Chain

_STALLED = "smsp__pcsamp_warps_issue_stalled_"
_WAITS_FOR = {
    "barrier": "other warps at a barrier",
    "branch_resolving": "a branch",
    "dispatch_stall": "the dispatcher",
    "drain": "stores to finish",
    "gmma": "the tensor cores",
    "imc_miss": "constant memory",
    "lg_throttle": "a full global-memory queue",
    "long_scoreboard": "global memory",
    "math_pipe_throttle": "a busy arithmetic unit",
    "membar": "a memory fence",
    "mio_throttle": "a full shared-memory queue",
    "misc": "something else",
    "no_instructions": "its next instruction",
    "not_selected": "its turn",
    "short_scoreboard": "shared memory or special math",
    "sleeping": "the end of a sleep",
    "tex_throttle": "a full texture or FP64 queue",
    "wait": "an earlier instruction",
}
_NO_LINE = Site("", 0, "")
_OWN_HEADER = "nvtxbridge/device.h"
_FEW_SAMPLES = 100
_INSTRUCTION_BYTES = 16

_Region = tuple[str, Site]


def _by_address(metric: Any) -> Iterator[tuple[int, int]]:
    if metric is not None and metric.has_correlation_ids():
        addresses = metric.correlation_ids()
        for index in range(metric.num_instances()):
            yield addresses.as_uint64(index), metric.as_uint64(index)


def _costs(action: Any) -> dict[int, Cost]:
    costs: dict[int, Cost] = collections.defaultdict(Cost)
    for address, count in _by_address(action.metric_by_name("inst_executed")):
        costs[address].instructions += count
    for name in action.metric_names() if costs else ():
        reason = name.removeprefix(_STALLED)
        if reason != name and reason != "selected" and not reason.endswith("_not_issued"):  # a selected warp runs
            for address, samples in _by_address(action.metric_by_name(name)):
                if samples:
                    # A warp that has exited points past its EXIT, into whatever code comes next.
                    has_exited = reason == "drain" and address - _INSTRUCTION_BYTES in costs
                    costs[address - _INSTRUCTION_BYTES * has_exited].stalls[
                        _WAITS_FOR.get(reason, reason.replace("_", " "))
                    ] += samples
    for waste, (actual, ideal) in counters.WASTES.items() if costs else ():
        if (counters.metric(action, actual) or 0) > (counters.metric(action, ideal) or 0):
            needed = dict(_by_address(action.metric_by_name(ideal))) if ideal else {}
            for address, amount in _by_address(action.metric_by_name(actual)):
                if amount > needed.get(address, 0):
                    costs[address].wastes[waste] += amount - needed.get(address, 0)
    return costs


class _Kernel:
    """One kernel's code: the line and the regions that each instruction counts under."""

    def __init__(self, reader: "_Reader", action: Any, addresses: list[int], lines: dict[int, Site]) -> None:
        self._reader, self._notes = reader, reader.notes
        self._imported = {os.path.normpath(file): text for file, text in dict(action.source_files()).items()}
        self._texts: dict[str, Text] = {}
        self._files, chains, entries = reader.modules.find(action, lines)
        if lines.keys() - chains.keys():
            self._notes[
                "Inlined code may count under the wrong line, and outside its regions: "
                "the report lacks the kernel's machine code."
            ] = None
        self._chains: dict[int, Chain] = {address: (site,) for address, site in lines.items()} | chains
        self._lines = inlining.Lines(self._chains.values(), reader.skip_frames)
        found = subroutines.find({at: self._chains.get(at) for at in addresses}, action.sass_by_pc, entries)
        self._foreign = list(filter(self._is_foreign, found))
        self._calls = {
            at: function.calls for function in found if function not in self._foreign for at in function.body
        }

    def _is_foreign(self, function: subroutines.Subroutine) -> bool:
        """The compiler's, or one of a framework's that the application calls."""

        def has_own(addresses: list[int]) -> bool:
            return any(inlining.is_users(site) for at in addresses for site in self._chains.get(at, ()))

        is_frameworks = has_own(function.calls) and not has_own(function.body)
        return not function.is_linked and (not function.has_lines or is_frameworks)

    def _text(self, file: str) -> Text:
        if file not in self._texts:
            self._texts[file] = Text(file, self._imported.get(file), self._files.get(file), self._reader.written_ns)
        return self._texts[file]

    def _own_regions(self, chain: Chain) -> Iterator[_Region]:
        for site in filter(inlining.is_users, reversed(chain)):
            text = self._text(site.file)
            for scope in region_scopes.around(text.scopes, site.line):
                yield scope.name, text.at(Site(site.file, scope.first, ""))[0]

    def _regions_around(self, calls: list[int], costs: dict[int, Cost], inside: frozenset[int]) -> tuple[_Region, ...]:
        """Those around every call of a function that was not inlined. ncu does not count it by its callers."""
        paths = {
            self._regions(self._chains.get(at, ()), self._calls.get(at, []), costs, inside | {*calls})
            for at in calls
            if at not in inside and at in costs and costs[at].instructions
        }
        if len(paths) > 1:
            self._notes[
                "A function that was not inlined may be called from several regions, "
                "and counts only in those that all its calls are in."
            ] = None
        steps = itertools.takewhile(lambda step: len(set(step)) == 1, zip(*paths, strict=False))
        return tuple(step[0] for step in steps)

    def _regions(
        self, chain: Chain, calls: list[int], costs: dict[int, Cost], inside: frozenset[int] = frozenset()
    ) -> tuple[_Region, ...]:
        # A lambda's body lies in the scope around its call too, and is in that region only once.
        return tuple(dict.fromkeys((*self._regions_around(calls, costs, inside), *self._own_regions(chain))))

    def _line(self, chain: Chain) -> tuple[Site, str]:
        if not chain:
            return _NO_LINE, ""
        site = self._lines.of(chain)
        text = self._text(site.file)
        if text.is_edited and inlining.is_users(site):
            self._notes[f"{site.file} is newer than its kernel, so it shows no text. Build the program again."] = None
        elif text.is_missing and inlining.is_users(site):
            self._notes[f"{site.file} is not in the report, and is not here or has changed, so it shows no text."] = (
                None
            )
        return text.at(site)

    def charge(self, costs: dict[int, Cost]) -> Iterator[tuple[Site, str, tuple[_Region, ...], Cost]]:
        subroutines.charge_to_callers(costs, self._foreign)
        sums: dict[tuple[Chain, tuple[int, ...]], Cost] = collections.defaultdict(Cost)
        for address, cost in costs.items():
            sums[self._chains.get(address, ()), tuple(self._calls.get(address, ()))].add(cost)
        for (chain, calls), cost in sums.items():
            if any(site.file.endswith(_OWN_HEADER) for site in chain):
                self._notes["The instructions that measure device regions are left out of the shares."] = None
            else:
                yield *self._line(chain), self._regions(chain, list(calls), costs), cost


class _Reader:
    def __init__(self, plain: Path, written_ns: int, skip_frames: re.Pattern[str] | None) -> None:
        self.modules, self.written_ns, self.skip_frames = Modules(plain), written_ns, skip_frames
        self.notes: dict[str, None] = {}
        self._kernels: dict[tuple[object, ...], _Kernel] = {}

    def read(self, action: Any, kernel: Key, symbol: str) -> Iterator[Costs]:
        if not (costs := _costs(action)):
            return
        found = {address: info for address in costs if (info := action.source_info(address))}
        lines = {at: Site(os.path.normpath(info.file_name()), info.line(), "") for at, info in found.items()}
        if not lines:
            self.notes[f"{kernel.name} has no source lines. Compile it with -lineinfo, which costs no speed."] = None
            return
        identity = (action.name(action.NameBase_MANGLED), *lines.items())  # a later module may get the same address
        if identity not in self._kernels:
            self._kernels[identity] = _Kernel(self, action, list(costs), lines)
        for site, text, regions, cost in self._kernels[identity].charge(costs):
            yield Costs(kernel, site, text, regions, cost, symbol)


def read(
    plain: Path, written_ns: int, launches: Iterable[tuple[Any, Key, str]], skip_frames: re.Pattern[str] | None
) -> Counters:
    """Takes an uncompressed report, and each launch that counts with its name and its symbol."""
    reader = _Reader(plain, written_ns, skip_frames)
    costs = [entry for launch in launches for entry in reader.read(*launch)]
    samples: dict[Key, int] = collections.Counter()
    for entry in costs:
        samples[entry.kernel] += entry.cost.stalls.total()
    rough = (
        f"{kernel.name} has few stall samples ({count}), so their shares are rough. Profile more or longer launches."
        for kernel, count in samples.items()
        if count < _FEW_SAMPLES
    )
    return Counters(costs, [*reader.notes, *rough])
