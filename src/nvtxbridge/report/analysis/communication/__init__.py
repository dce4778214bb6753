"""Matches the ranks' exchanges, and divides their time into transfer and waiting. It needs no common clock."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nvtxbridge.report.analysis.communication import matching
from nvtxbridge.report.analysis.communication.matching import Matched
from nvtxbridge.report.model.communication import Collective, Figures, Member, Party, RankSteps, Share, Use
from nvtxbridge.report.model.process import Source
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.model.steps import Cost, Costs, Place, Steps, add_to, total
from nvtxbridge.report.model.units import percent
from nvtxbridge.report.trace.arrays import NONE, Flags, sums, unique

_MOST_REFUSED = 0.1  # of an operation's time
_WORTH_A_NOTE = 0.02  # of a step
_WAITING = Place("rank")


class _Side(NamedTuple):
    """A member, with what is known of its exchanges."""

    source: Source
    party: Party
    member: Member
    matched: Matched
    title: str


class _Split(NamedTuple):
    transfer_ns: int
    exposed_transfer_ns: int
    bus_bytes: float
    timed_ns: int
    """The last two are of the matched exchanges alone."""


def _split(side: _Side, index: int, figures: Figures, chosen: Flags) -> _Split | None:
    """Transfers vary far less than waits do. So those that were matched stand for the others."""
    sample, (transfer_ns, exposed_ns, is_refused, members, _) = side.member.sample, side.matched
    own = chosen & (sample.use == index)
    rows = np.flatnonzero(own & (transfer_ns != NONE))
    if not len(rows) or sample.ns[own & is_refused].sum() > _MOST_REFUSED * sample.ns[own].sum():
        return None
    peers, shape = members[rows] - 1, side.member.uses[index].operation.shape
    factor = {"all-reduce": 2 * peers / members[rows], "all-gather": peers}.get(shape, 0)
    return _Split(
        min(round(transfer_ns[rows].mean() * figures.times), figures.ns),
        min(round(exposed_ns[rows].mean() * figures.times), figures.exposed_ns),
        float((np.maximum(sample.bytes[rows], 0) * factor).sum()),
        int(transfer_ns[rows].sum()),
    )


def _uses(side: _Side, in_steps: bool) -> Iterator[tuple[Use, Figures, _Split | None]]:
    sample = side.member.sample
    for index, use in enumerate(side.member.uses):
        if (figures := use.steady if in_steps else use.whole).times:
            yield use, figures, _split(side, index, figures, sample.step != NONE if in_steps else sample.is_counted)


def _collectives(sides: list[_Side], in_steps: bool) -> list[Collective]:
    by_name = collections.defaultdict(list)
    for side in sides:
        for use, figures, split in _uses(side, in_steps):
            if use.operation.part == "communication":
                by_name[use.operation.name].append((side, use, figures, split))
    found = []
    for name, entries in by_name.items():
        sizes, splits = [figures.bytes for _, _, figures, _ in entries], [split for *_, split in entries if split]
        bus_bytes, timed_ns = sum(split.bus_bytes for split in splits), sum(split.timed_ns for split in splits)
        has_bandwidth = bus_bytes and timed_ns and None not in sizes
        found.append(
            Collective(
                name,
                sum(figures.times for _, _, figures, _ in entries),
                None if None in sizes else sum(filter(None, sizes)),
                1e9 * bus_bytes / timed_ns if has_bandwidth else None,
                sum(split.exposed_transfer_ns for split in splits),
                max(entries, key=lambda entry: entry[2].exposed_ns)[1].frame,
                [
                    Share(s.title, s.source.rank, figures.ns, split and split.transfer_ns)
                    for s, _, figures, split in entries
                ],
            )
        )
    return sorted(found, key=lambda each: (-each.total_ns, each.name))


def _move_to_waiting(parts: Costs, waits: dict[Place, int]) -> None:
    for place, ns in waits.items():
        if (cost := parts.get(place)) and (ns := min(ns, cost.ns)):
            left = (cost.ns - ns) / cost.ns
            parts[place] = Cost(cost.ns - ns, cost.times, int(cost.profiler_ns * left), int(cost.slow_ns * left))
            add_to(parts, [(_WAITING, Cost(ns, cost.times))])


def _waits(sides: list[_Side]) -> tuple[dict[Place, int], int, bool]:
    """Takes those of one process. Gives its waits by the place that has them so far, the time that cannot be divided,
    and whether any exchange was matched."""
    waits, exposed, is_known = collections.Counter[Place](), collections.Counter[str](), False
    for use, figures, split in (entry for side in sides for entry in _uses(side, in_steps=True)):
        wait_ns = figures.exposed_ns - split.exposed_transfer_ns if split else 0
        is_known |= split is not None
        if use.operation.part == "communication":
            exposed.update(all=figures.exposed_ns, waiting=wait_ns, unmatched=0 if split else figures.exposed_ns)
        elif wait_ns and (in_places := sum(use.places.values())):
            waits.update({place: ns * min(wait_ns, in_places) // in_places for place, ns in use.places.items()})
    seen = {place: cost.ns for place, cost in sides[0].party.parts.items() if place.part == "communication"}
    scale = sum(seen.values()) / max(exposed["all"], sum(seen.values()) * (len(sides) == 1), 1)
    waits[Place("communication")] += round(exposed["waiting"] * scale)
    return waits, round(exposed["unmatched"] * scale), is_known


def _take_waits(parts: Costs, waits: dict[Place, int]) -> None:
    """The communication's places share their waits."""
    seen = {place: cost.ns for place, cost in parts.items() if place.part == "communication"}
    in_all, waiting_ns = max(sum(seen.values()), 1), waits.get(Place("communication"), 0)
    _move_to_waiting(parts, waits | {place: ns * waiting_ns // in_all for place, ns in seen.items()})


def _rank_steps(side: _Side, waits: dict[Place, int], unmatched_ns: int) -> RankSteps:
    party, step = side.party, side.member.sample.step
    steps = Steps(marker=party.marker, total_ns=party.total_ns, counted=party.counted, parts=dict(party.parts))
    _take_waits(steps.parts, waits)
    found = RankSteps(side.title, side.source.rank, side.source.host, steps, unmatched_ns, surplus=party.surplus)
    if (rows := (step != NONE) & (side.matched.transfer_ns != NONE)).any():
        caused = sums(step[rows], side.matched.caused_ns[rows], party.counted)[unique(step[rows])]
        found.sampled_steps, found.late_steps = len(caused), int(np.count_nonzero(caused > caused.mean() / 2))
        found.caused_ns = float(caused.mean())
    return found


def _joined(windows: list[RankSteps]) -> RankSteps:
    """Of one rank in several files or repeats."""
    first = windows[0]
    for other in windows[1:]:
        first.steps.add(other.steps)
        first.unmatched_ns += other.unmatched_ns
        first.late_steps += other.late_steps
        first.sampled_steps += other.sampled_steps
        first.caused_ns += other.caused_ns
    return dataclasses.replace(first, caused_ns=first.caused_ns / len(windows))


def _divide_steps(report: Report, steps: Steps, sides: list[_Side]) -> float:
    """Returns the part of a step that cannot be divided."""
    by_party, by_title = collections.defaultdict(list), collections.defaultdict(list)
    for side in sides:
        by_party[id(side.party)].append(side)
    every, unmatched_ns, is_known = collections.Counter[Place](), 0, False
    for own in by_party.values():
        waits, own_unmatched_ns, has_matches = _waits(own)
        every.update(waits)
        unmatched_ns, is_known = unmatched_ns + own_unmatched_ns, is_known or has_matches
        by_title[own[0].title].append(_rank_steps(own[0], waits, own_unmatched_ns))
    _take_waits(steps.parts, every)
    if is_known and len(by_title) > 1 and len(by_party) == steps.processes and not report.missing_ranks:
        report.rank_steps = list(map(_joined, by_title.values()))
    return min(unmatched_ns, total(steps.of("communication").values()).ns) / max(steps.total_ns, 1)


def _title(source: Source, party: Party, member: Member, gpus_differ: bool) -> str:
    if source.rank is None and gpus_differ:
        return f"GPU {member.device}"
    process = f"process {source.pid}" if source.rank is None else f"rank {source.rank}"
    return f"GPU {member.device} of {process}" if party.members[1:] else process


def _sides(parties: Sequence[tuple[Source, Party]], has_all_ranks: bool) -> Iterator[_Side]:
    """A rank's nth file, as of a profiler's schedule, is matched with the others' nth."""
    jobs = collections.defaultdict[object, list[tuple[Source, Party, Member]]](list)
    files = collections.Counter[object]()
    for source, party in sorted(parties, key=lambda entry: (entry[0].rank or 0, entry[0].origin_ns, entry[0].pid)):
        job, process = (source.run, source.repeat), source.identity or id(party) if source.rank is None else source.rank
        files[job, process] += 1
        jobs[job, files[job, process]] += ((source, party, member) for member in party.members)
    for entries in jobs.values():
        members = [member for _, _, member in entries]
        gpus_differ = len({member.device for member in members} - {None}) == len(members)
        for (source, party, member), matched in zip(entries, matching.match(members, has_all_ranks), strict=True):
            yield _Side(source, party, member, matched, _title(source, party, member, gpus_differ))


def attach_to(report: Report, parties: Sequence[tuple[Source, Party]]) -> None:
    """Gives the report and its steady part their collectives, and the steps their part `rank`."""
    sides, timed = list(_sides(parties, not report.missing_ranks)), report.steady or report
    report.collectives = _collectives(sides, in_steps=False)
    if not timed.steps:
        return
    sides = [side for side in sides if side.party.marker == timed.steps.marker]
    timed.collectives = _collectives(sides, in_steps=True)
    unmatched = _divide_steps(timed, timed.steps, sides)
    if unmatched >= _WORTH_A_NOTE and (len(sides) > 1 or report.missing_ranks):
        cause = "the ranks' calls could not be matched"
        if report.missing_ranks:
            cause = "that needs the profiles of all ranks"
        whole = "a step" if timed.loop else "the run"
        note = f"Communication that takes {percent(unmatched)} of {whole} may be transfer or waiting: {cause}."
        report.notes, timed.notes = [*report.notes, note], [*timed.notes, note]
