"""What Nsight Compute's SourceCounters section counted for each instruction, by the user's line and region."""

import collections
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from nvtxbridge import _sources
from nvtxbridge._messages import Error
from nvtxbridge.report.model.inside import Cost, Costs, Counters
from nvtxbridge.report.model.keys import Key, Site
from nvtxbridge.report.readers.ncu import file as ncu_file
from nvtxbridge.report.readers.ncu import subroutines
from nvtxbridge.report.symbols import inlining, region_scopes
from nvtxbridge.report.symbols.inlining import Chain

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
    return costs


class _Reader:
    def __init__(self, plain: Path, written_ns: int) -> None:
        self._plain, self._written_ns = plain, written_ns
        self._disassembled: dict[int, dict[str, dict[int, Chain]]] = {}
        self._chains: dict[tuple[str, int, int], dict[int, Chain]] = {}
        self._subroutines: dict[tuple[str, int, int], list[subroutines.Subroutine]] = {}
        self._texts: dict[str, list[str]] = {}
        self._scopes: dict[str, list[region_scopes.Scope]] = {}
        self.notes: dict[str, None] = {}

    def _candidates(self, mangled: str) -> Iterator[dict[int, Chain]]:
        for number, cubin in enumerate(ncu_file.cubins(self._plain)):
            if b".text.%b\0" % os.fsencode(mangled) in cubin:
                if number not in self._disassembled:
                    self._disassembled[number] = {}
                    self._disassembled[number] = inlining.disassemble(cubin)
                yield self._disassembled[number].get(mangled, {})

    def _inlined(self, action: Any, lines: dict[int, Site]) -> dict[int, Chain]:
        """Several modules may have a kernel of this name. The right one agrees with ncu on every line."""
        functions = action.metric_by_name("launch__function_pcs")
        starts = [functions.as_uint64(i) for i in range(functions.num_instances())] if functions is not None else []
        for offsets in self._candidates(action.name(action.NameBase_MANGLED)):
            for start in starts or [min(lines)]:
                chains = {start + offset: chain for offset, chain in offsets.items() if chain}
                shared = chains.keys() & lines.keys()
                if shared and all(lines[address].line in {at.line for at in chains[address]} for address in shared):
                    return chains
        raise Error("the report lacks the kernel's machine code")

    def _chains_of(self, action: Any, addresses: list[int]) -> dict[int, Chain]:
        found = {address: action.source_info(address) for address in addresses}
        lines = {at: Site(os.path.normpath(info.file_name()), info.line(), "") for at, info in found.items() if info}
        chains: dict[int, Chain] = {address: (site,) for address, site in lines.items()}
        try:
            return chains | self._inlined(action, lines) if lines else {}
        except Error as error:
            self.notes[f"Inlined code counts under its own line and not its caller's: {error}."] = None
            return chains

    def _lines_of(self, file: str) -> list[str]:
        if file not in self._texts:
            self._texts[file] = _sources.read(file, self._written_ns) or []
        return self._texts[file]

    def _regions(self, chain: Chain) -> Iterator[tuple[str, Site]]:
        for site in filter(inlining.is_users, reversed(chain)):
            if site.file not in self._scopes:
                self._scopes[site.file] = region_scopes.find(self._lines_of(site.file))
            for scope in region_scopes.around(self._scopes[site.file], site.line):
                yield scope.name, site._replace(line=scope.first)

    def _entry(self, kernel: Key, chain: Chain, cost: Cost) -> Costs:
        if not chain:
            return Costs(kernel, _NO_LINE, "", (), cost)
        site = inlining.users_line(chain)
        lines = self._lines_of(site.file)
        if not lines and inlining.is_users(site):
            self.notes[f"{site.file} is not in the report, and is not here or has changed, so it shows no text."] = None
        text = lines[site.line - 1].strip() if 0 < site.line <= len(lines) else ""
        # A lambda's body lies in the scope around its call too, and is in that region only once.
        return Costs(kernel, site, text, tuple(dict.fromkeys(self._regions(chain))), cost)

    def read(self, action: Any, kernel: Key) -> Iterator[Costs]:
        if not (costs := _costs(action)):
            return
        identity = (action.name(action.NameBase_MANGLED), min(costs), len(costs))
        if identity not in self._chains:
            for file, text in dict(action.source_files()).items():
                if text:
                    self._texts[os.path.normpath(file)] = _sources.split(text)
            self._chains[identity] = chains = self._chains_of(action, list(costs))
            self._subroutines[identity] = subroutines.find({at: chains.get(at) for at in costs}, action.sass_by_pc)
        if not (chains := self._chains[identity]):
            self.notes[f"{kernel.name} has no source lines. Compile it with -lineinfo, which costs no speed."] = None
            return
        subroutines.charge_to_callers(costs, self._subroutines[identity])
        sums: dict[Chain, Cost] = collections.defaultdict(Cost)
        for address, cost in costs.items():
            sums[chains.get(address, ())].add(cost)
        for chain, cost in sums.items():
            if any(site.file.endswith(_OWN_HEADER) for site in chain):
                self.notes["The instructions that measure device regions are left out of the shares."] = None
            else:
                yield self._entry(kernel, chain, cost)


def read(plain: Path, written_ns: int, launches: Iterable[tuple[Any, Key]]) -> Counters:
    """Takes an uncompressed report, and each launch that counts with its name."""
    reader = _Reader(plain, written_ns)
    costs = [entry for action, kernel in launches for entry in reader.read(action, kernel)]
    samples: dict[Key, int] = collections.Counter()
    for entry in costs:
        samples[entry.kernel] += entry.cost.stalls.total()
    rough = (
        f"{kernel.name} has few stall samples ({count}), so their shares are rough. Profile more or longer launches."
        for kernel, count in samples.items()
        if count < _FEW_SAMPLES
    )
    return Counters(costs, [*reader.notes, *rough])
