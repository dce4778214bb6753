"""Finds the exchanges that ranks made together. The shortest of them is the transfer, and the rest is waiting."""

import collections
import functools
from typing import NamedTuple

import numpy as np

from nvtxbridge.report.analysis.communication import timing
from nvtxbridge.report.model.communication import Channel, Member, Proof, Sample
from nvtxbridge.report.trace.arrays import LATEST, NONE, Flags, Integers, components, groups, sums

_LEAST_OVERLAP = 0.9  # of the lengths of a channel whose communicator is unknown; a killed rank lacks its last ones


class Matched(NamedTuple):
    """For each exchange of a member's sample."""

    transfer_ns: Integers
    """NONE unless it was matched."""
    exposed_transfer_ns: Integers
    is_refused: Flags
    """It cannot be matched. Others only lie where some rank's window or sample ends."""
    members: Integers
    caused_ns: Integers
    """Where this member came last: the others' mean exposed wait."""


class _End(NamedTuple):
    """One member's part of a channel."""

    channel: Channel
    length: int
    began_late: bool
    exchanges: Integers
    """Rows of all members' samples."""
    numbers: Integers


def _is_whole(ends: list[_End], everyone: int, has_all_ranks: bool) -> bool:
    channel, lengths = ends[0].channel, [end.length for end in ends]
    if size := max(end.channel.size for end in ends):
        return len(ends) == size
    if channel.proof == Proof.MEETING:
        return has_all_ranks and len(ends) == everyone > 1 and min(lengths) == max(lengths)
    is_late = any(end.began_late for end in ends)
    return has_all_ranks and len(ends) > 1 and (is_late or min(lengths) >= _LEAST_OVERLAP * max(lengths) - 1)


def _in_step(ends: list[_End], sample: Sample) -> Integers | None:
    """The channel's exchanges, with a row for each member and a column for each that all of them have."""
    numbers, is_late = [end.numbers for end in ends], any(end.began_late for end in ends)
    first = sample.end[ends[0].exchanges]
    for index, end in enumerate(ends[1:], 1) if is_late else ():
        expected = int(end.numbers[0] - ends[0].numbers[0]) if end.length == ends[0].length else None
        if (shift := timing.shift(first, sample.end[end.exchanges], expected)) is None:
            return None
        numbers[index] = end.numbers - end.numbers[0] + ends[0].numbers[0] + shift
    common = functools.reduce(functools.partial(np.intersect1d, assume_unique=True), numbers)
    rows = np.array([end.exchanges[np.searchsorted(own, common)] for end, own in zip(ends, numbers, strict=True)])
    channel, sizes = ends[0].channel, sample.bytes[rows]
    if channel.is_symmetric and (sizes != sizes[0]).any():
        return None
    if channel.proof == Proof.MEETING:
        return rows if timing.are_meetings(sample.end[rows], sample.ns[rows]) else None
    is_doubtful = is_late or channel.proof == Proof.ENDS
    return None if is_doubtful and not timing.end_together(sample.end[rows], sample.ns[rows]) else rows


def _ends(members: list[Member], firsts: Integers, is_refused: Flags) -> list[list[_End]]:
    found = collections.defaultdict(list)
    for member, first in zip(members, firsts.tolist(), strict=False):
        links, own = member.links, dict(groups(member.links.channel))
        is_refused[first + links.exchange] = False  # the others wait for something whose start was not seen
        is_refused[first + links.exchange[own.pop(NONE, [])]] = True
        for code, rows in own.items():
            channel = member.channels[code]
            end = _End(
                channel, member.lengths[code], member.began_late, links.exchange[rows] + first, links.number[rows]
            )
            found[channel.identity].append(end)
    return list(found.values())


def _channels(
    members: list[Member], ends: list[list[_End]], sample: Sample, has_all_ranks: bool
) -> list[Integers | None]:
    """For each channel, what `_in_step` gives."""
    found = [_in_step(own, sample) if _is_whole(own, len(members), has_all_ranks) else None for own in ends]
    guessed = {
        index: (sample.end[rows], sample.ns[rows])
        for index, rows in enumerate(found)
        if rows is not None and ends[index][0].channel.proof == Proof.ENDS and len(rows) == len(members)
    }
    for index, agrees in zip(guessed, timing.agree_on_clocks(list(guessed.values())), strict=True):
        if not agrees:
            found[index] = None
    return found


def match(members: list[Member], has_all_ranks: bool) -> list[Matched]:
    firsts = np.cumsum([0, *(len(member.sample.ns) for member in members)])
    sample = Sample._make(map(np.concatenate, zip(*(member.sample for member in members), strict=True)))
    size = len(sample.ns)
    is_refused, is_partial, sizes = np.ones(size, bool), np.zeros(size, bool), np.ones(size, np.int64)
    pairs = [np.empty((2, 0), np.int64)]
    by_channel = _ends(members, firsts, is_refused)
    for ends, rows in zip(by_channel, _channels(members, by_channel, sample, has_all_ranks), strict=True):
        every = np.concatenate([end.exchanges for end in ends])
        if rows is None:
            is_refused[every] = True
            continue
        is_partial[every[~np.isin(every, rows)]], sizes[rows] = True, len(ends)
        pairs.append(np.array([np.broadcast_to(rows[0], rows[1:].shape).ravel(), rows[1:].ravel()]))
    group = components(size, *np.concatenate(pairs, axis=1))
    shortest = np.full(size, LATEST)
    np.minimum.at(shortest, group, sample.ns)
    transfer_ns = shortest[group]
    exposed_transfer_ns = np.clip(transfer_ns - sample.hidden_tail_ns, 0, sample.exposed_ns)
    exposed_wait_ns = sample.exposed_ns - exposed_transfer_ns
    others = np.maximum(np.bincount(group, minlength=size) - 1, 1)
    caused_ns = (sums(group, exposed_wait_ns, size) // others)[group] * (sample.ns == transfer_ns)
    columns = (np.where(is_refused | is_partial, NONE, transfer_ns), exposed_transfer_ns, is_refused, sizes, caused_ns)
    return [Matched._make(own) for own in zip(*(np.split(values, firsts[1:-1]) for values in columns), strict=True)]
