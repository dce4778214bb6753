"""The functions that a kernel calls without inlining them.

The compiler's own, such as a 64-bit division, have no lines, and ncu shows them under the kernel's last one. Here they
count under the instructions that call them."""

import collections
import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from nvtxbridge.report.model.inside import Cost

_CALL = re.compile(r"\bCALL\.(?:REL\S* (0x[0-9a-f]+))?")


class Subroutine(NamedTuple):
    body: list[int]
    calls: list[int]
    has_lines: bool
    is_linked: bool
    """With -rdc=true. ncu does not show which function such a call is for, so `calls` has all that may be."""


def find(lines: Mapping[int, object], machine_code: Callable[[int], str], entries: list[int]) -> list[Subroutine]:
    """`lines` has the source line of each address. `entries` are where the kernel and the linked functions begin."""
    calls = collections.defaultdict(list)
    for address in lines:
        if call := _CALL.search(machine_code(address)):
            calls[call[1] and int(call[1], 16)].append(address)
    ordered, found = sorted(lines), []
    starts = [index for index, address in enumerate(ordered) if address in calls or address in entries]
    for start, end in itertools.pairwise([*starts, len(ordered)]):
        body = ordered[start:end]
        if body[0] in entries[1:]:
            found.append(Subroutine(body, sorted({*calls[None]} - {*body}), has_lines=True, is_linked=True))
        elif start and body[0] not in entries:
            has_lines = any(lines[address] != lines[ordered[start - 1]] for address in body)
            found.append(Subroutine(body, calls[body[0]], has_lines, is_linked=False))
    return found


def _parts(total: int, weights: list[int]) -> Iterator[int]:
    """Whole numbers that add up to the total."""
    marks = (total * weight // sum(weights) for weight in itertools.accumulate(weights, initial=0))
    return (high - low for low, high in itertools.pairwise(marks))


def charge_to_callers(costs: dict[int, Cost], subroutines: list[Subroutine]) -> None:
    """In proportion to how often each call ran. The last goes first, since one may call a later one."""
    weights = [[costs[address].instructions for address in subroutine.calls] for subroutine in subroutines]
    for (body, calls, *_), times in reversed(list(zip(subroutines, weights, strict=True))):
        if not any(times):
            continue
        whole = Cost()
        for address in body:
            whole.add(costs.pop(address))
        for address, part in zip(calls, _parts(whole.instructions, times), strict=True):
            costs[address].instructions += part
        for reason, samples in whole.stalls.items():
            for address, part in zip(calls, _parts(samples, times), strict=True):
                costs[address].stalls += collections.Counter({reason: part})
