"""Finds the rows of two runs that stand for the same work, even where its name has changed."""

import collections
import re
from collections.abc import Callable, Hashable, Iterable, Iterator

from nvtxbridge import _native
from nvtxbridge.report.model import modules
from nvtxbridge.report.model.keys import SYMBOL, UNNAMED, Key
from nvtxbridge.report.model.report import Report, Row

Pair = tuple[Key | None, Key | None]
_HASH = re.compile(rb" ~([0-9a-z]{6})$")


def _name(row: Row) -> bytes:
    return row.name.encode(errors="backslashreplace")


def _label(row: Row) -> bytes:
    return row.label or _name(row)


def _hash(row: Row) -> bytes | None:
    """ncu's reports keep no labels, but a label's hash is the same in every version."""
    found = _HASH.search(_name(row)) or (None if _native.missing else _HASH.search(_native.name_of(_label(row))))
    return found[1] if found else None


def _unique(rows: Iterable[Row], identify: Callable[[Row], bytes | None], by_kind: bool) -> dict[Hashable, Key]:
    groups = collections.defaultdict(list)
    for row in rows:
        if (identity := identify(row)) is not None:
            groups[identity, row.kind if by_kind else row.kind in UNNAMED].append(row.key)
    return {identity: keys[0] for identity, keys in groups.items() if len(keys) == 1}


def _comparable(report: Report, both_gpu: bool) -> Iterator[Row]:
    """XLA numbers its kernels anew in each compilation, so equal names need not be the same work."""
    for row in report.all_rows if both_gpu else report.rows:
        if row.kind != "mark" and not (row.kind == SYMBOL and modules.is_inside_jit(row.key, report.names.frameworks)):
            yield row


def match(old: Report, new: Report) -> list[Pair]:
    """Every row's key, with that of its counterpart or None."""
    both_gpu = old.has_gpu_times and new.has_gpu_times
    before, after = ({row.key: row for row in _comparable(report, both_gpu)} for report in (old, new))
    pairs: list[Pair] = []
    # The kinds of another tool's ranges are only guessed.
    for by_kind in (True,) if old.from_bridge == new.from_bridge else (True, False):
        for identify in (_name, _label, _hash):
            olds, news = (_unique(rows.values(), identify, by_kind) for rows in (before, after))
            for identity in olds.keys() & news.keys():
                pairs.append((before.pop(olds[identity]).key, after.pop(news[identity]).key))
    return [*pairs, *((key, None) for key in before), *((None, key) for key in after)]
