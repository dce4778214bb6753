"""Finds the exchanges among MPI's calls. Only the time inside those calls counts, also for a nonblocking operation."""

import numpy as np

from nvtxbridge.report.model.communication import Channel
from nvtxbridge.report.trace import exchanges, nesting
from nvtxbridge.report.trace.arrays import (
    NONE,
    Integers,
    distinct,
    distinct_pairs,
    for_pairs,
    groups,
    last_before,
    sums,
)
from nvtxbridge.report.trace.exchanges import Exchanges, Found, Links, Stretches
from nvtxbridge.report.trace.intervals import union
from nvtxbridge.report.trace.tables import Action, Messages, Trace


def _completions(calls: Messages) -> Integers:
    """For each row, the one that completes it. That is itself, unless it returns a request which is waited for."""
    found, rows = np.arange(len(calls)), np.flatnonzero(calls.request != NONE)
    rows = rows[np.argsort(calls.request[rows], kind="stable")]
    waits = np.flatnonzero(calls.action[rows] == Action.COMPLETE)
    if len(waits):
        following = rows[waits[np.minimum(np.searchsorted(waits, np.arange(len(rows))), len(waits) - 1)]]
        is_its_own = (calls.request[following] == calls.request[rows]) & (following > rows)
        found[rows[is_its_own]] = following[is_its_own]
    return found


def _rounds(calls: Messages, completion: Integers, edges: Integers) -> Integers:
    """Numbers the calls from a first request until none is open. A request that outlives its step holds none open."""
    step, found = last_before(edges, calls.start), np.empty(len(calls), np.int64)
    until = np.where(step[completion] == step, calls.end[completion], calls.end)
    for _, rows in groups(calls.thread):
        begun = 2 * calls.start[rows]  # in half nanoseconds, so that calls which only touch stay apart
        start, _ = union(begun, np.maximum(2 * until[rows] - 1, begun))
        found[rows] = rows[np.searchsorted(begun, start)][last_before(start, begun)]
    is_alone = (calls.action == Action.COLLECTIVE) & (calls.request == NONE)
    return distinct(np.where(is_alone, len(calls) + np.arange(len(calls)), found))[1]


def _channels(trace: Trace, found: Found, calls: Messages) -> Integers:
    """Takes the rows that begin something."""
    # Once a receive takes any sender, the order of the others no longer tells their partners.
    in_doubt = set(calls.communicator[(calls.action == Action.RECEIVE) & (calls.peer == NONE)].tolist())

    def of_collective(code: int, name: int) -> int:
        if code == NONE:
            return NONE
        own, operation = trace.communicators[code], exchanges.collective(trace.message_names[name])
        return found.channel(Channel((own.identity, operation.name), own.size, is_symmetric=bool(operation.shape)))

    def of_send(code: int, peer: int) -> int:
        if NONE in (code, peer) or (own := trace.communicators[code]).rank is None:
            return NONE
        return found.channel(exchanges.between(own.identity, own.rank, peer))

    def of_receive(code: int, peer: int) -> int:
        if code == NONE or code in in_doubt or (own := trace.communicators[code]).rank is None:
            return NONE
        return found.channel(exchanges.between(own.identity, peer, own.rank))

    channels = np.full(len(calls), NONE)
    sorts = {Action.COLLECTIVE: (of_collective, calls.name), Action.SEND: (of_send, calls.peer)}
    for action, (function, details) in (sorts | {Action.RECEIVE: (of_receive, calls.peer)}).items():
        rows = calls.action == action
        channels[rows] = for_pairs(function, calls.communicator[rows], details[rows])
    return channels


def _operations(trace: Trace, found: Found, calls: Messages, exchange: Integers, posts: Integers) -> Integers:
    """An exchange has the name of its last call or, if it is nothing but one collective, the name of that."""
    size = int(exchange.max()) + 1
    name = np.empty(size, np.int64)
    name[exchange] = calls.name
    is_only = np.bincount(exchange[posts], minlength=size)[exchange[posts]] == 1
    single = posts[is_only & (calls.action[posts] == Action.COLLECTIVE)]
    name[exchange[single]] = calls.name[single]
    names, index = distinct(name)
    known = [exchanges.collective(trace.message_names[code]) for code in names.tolist()]
    codes: Integers = np.array([found.operation(each) for each in known])[index]
    return codes


def find(trace: Trace, found: Found, edges: Integers) -> None:
    """`edges` has the steps' boundaries on the host."""
    calls = trace.mpi_calls
    if not len(calls):
        return
    calls = calls[np.argsort(calls.start, kind="stable")]
    completion = _completions(calls)
    exchange, posts = _rounds(calls, completion, edges), np.flatnonzero(calls.action != Action.COMPLETE)
    size, firsts = int(exchange.max()) + 1, np.unique(exchange, return_index=True)[1]
    is_sent = (calls.action[posts] != Action.RECEIVE) | ~np.isin(exchange[posts], exchange[calls.action == Action.SEND])
    moved = sums(exchange[completion[posts]], calls.bytes[posts] * is_sent, size)
    moved[exchange[completion[posts[calls.bytes[posts] == NONE]]]] = NONE
    moved[np.setdiff1d(exchange, exchange[completion[posts]])] = NONE
    path = trace.path_of(nesting.innermost(trace, calls.thread[firsts], calls.start[firsts]))
    # A call has a row for each of its requests.
    _, _, call = distinct_pairs(exchange, calls.start)
    rows = np.empty(int(call.max()) + 1, np.int64)
    by_end = np.argsort(calls.end, kind="stable")
    rows[call[by_end]] = by_end
    operation = _operations(trace, found, calls, exchange, posts)
    found.add(
        Exchanges(calls.start[firsts], operation, moved, path, np.full(size, NONE)),
        Stretches(calls.start[rows], calls.end[rows], exchange[rows]),
        Links(exchange[completion[posts]], _channels(trace, found, calls[posts])),
    )
