"""One process's ranges in an nsys export: what each is called, which are shown, and which can be parents."""

import collections
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nvtxbridge._messages import decode
from nvtxbridge.report.model.keys import Key
from nvtxbridge.report.model.process import Process
from nvtxbridge.report.model.timeline import Integers
from nvtxbridge.report.readers import categories, naming
from nvtxbridge.report.readers.arrays import Flags, distinct, joined, pick
from nvtxbridge.report.readers.call_paths import Frame
from nvtxbridge.report.readers.nesting import Intervals, crossing, inside_any, of_other_tasks, put_in_order
from nvtxbridge.report.readers.nsys_events import MARK, START_END, Style
from nvtxbridge.report.readers.nsys_profile import Profile

MOST_NAMES = 300
"""A domain with more names than this would flood the table."""
_GROUPING_KINDS = ("region", "section")


class ThreadRanges(NamedTuple):
    thread: int
    ranges: Intervals
    loose: Flags
    """Ranges that cross others, or end on another thread. They have no parent and no children."""


class ProcessRanges:
    """Takes the process's ranges out of the profile. Labels, frameworks and notes go to `result`."""

    def __init__(self, profile: Profile, number: int, result: Process, last_launch: int) -> None:
        self._profile, self._number, self._result = profile, number, result
        self._sites = profile.sites_of(number, result.source).by_id
        self._styles = profile.events.styles
        self._threads = {thread: joined(profile.events.threads.pop(thread)) for thread in profile.threads_of(number)}
        self._codes = {thread: distinct(ranges.code)[0].tolist() for thread, ranges in self._threads.items()}
        used = sorted(set().union(*self._codes.values()))
        self._ours = {code for code in used if categories.decode(self._styles[code].category)}
        for ranges in self._threads.values():
            self._close(ranges, last_launch)
            put_in_order(ranges)
        self._foreign = self._choose_foreign([code for code in used if code not in self._ours])
        self.frames = {code: self._describe(self._styles[code]) for code in sorted(self._ours | self._foreign)}

    def _close(self, ranges: Intervals, last_launch: int) -> None:
        if (is_open := ranges.end < ranges.start).any():
            last = (max(int(other.end.max()), int(other.start.max())) for other in self._threads.values())
            ranges.end[is_open] = max(last_launch, *last) + 1
            self._result.notes.append("ranges that were open when the capture ended count up to the last event.")

    def _domain_name(self, domain: int) -> str:
        return self._profile.events.domains.get(self._number, {}).get(domain, str(domain) if domain else "")

    def _describe(self, style: Style) -> Frame:
        if category := categories.decode(style.category):
            key = Key(decode(style.text), category.kind)
            named = self._profile.events.categories.get(self._number, {})
            self._result.frameworks[key] = decode(categories.framework(named.get(category.named_as, b"")))
            label = self._profile.notes["label"].get(style.text, style.text)
        else:
            key = Key(naming.shortened(style.text), {MARK: "mark", START_END: "section"}.get(style.type, "region"))
            self._result.frameworks.setdefault(key, self._domain_name(style.domain))
            self._result.domains.setdefault(key, self._domain_name(style.domain) or "default")
            label = style.text
        if decode(label) != key.name:
            self._result.labels[key] = label
        return Frame(key, self._sites.get(category.site) if category else None)

    def _among(self, codes: Integers, chosen: set[int]) -> Flags:
        table = np.zeros(len(self._styles), bool)
        table[list(chosen)] = True
        return table[codes]

    def _choose_foreign(self, codes: list[int]) -> set[int]:
        by_domain = collections.defaultdict(set)
        for code in codes:
            by_domain[self._styles[code].domain].add(code)
        shown: set[int] = set()
        titles = []
        for domain, members in sorted(by_domain.items()):
            title = f"the domain {self._domain_name(domain)}" if domain else "NVTX's default domain"
            if self._floods(domain, members):
                self._result.notes.append(
                    f"the ranges of {title} are left out, since they have more than {MOST_NAMES} names. "
                    "Their GPU work counts under the ranges around them."
                )
            else:
                shown |= members
                titles.append(title)
        if titles and not self._profile.from_bridge:
            self._result.notes.append(f"it has no range of the bridge, so those of {' and '.join(titles)} are shown.")
        return shown

    def _floods(self, domain: int, codes: set[int]) -> bool:
        """The program's own ranges may be numbered, which --fold deals with. A library's are left out even so."""
        texts = {self._styles[code].text for code in codes}
        if len(texts) <= MOST_NAMES or (domain == 0 and not self._profile.from_bridge):
            return False
        if len({re.sub(rb"\d+", b"#", text) for text in texts}) > MOST_NAMES:
            return True
        return self._profile.from_bridge and domain != 0 and not self._encloses_ours(codes)

    def _encloses_ours(self, codes: set[int]) -> bool:
        for ranges in self._threads.values():
            ours, theirs = (pick(ranges, self._among(ranges.code, chosen)) for chosen in (self._ours, codes))
            if inside_any(ours.start, ours.end, theirs.start, theirs.end).any():
                return True
        return False

    def _without_hidden(self, ranges: Intervals) -> Intervals:
        """A library's ranges inside one of the bridge's kernels or copies would only split what that range names."""
        library = {code for code in self._foreign if self._styles[code].domain}
        operations = {code for code in self._ours if self.frames[code].key.kind not in _GROUPING_KINDS}
        shown = self._among(ranges.code, set(self.frames))
        rows = np.flatnonzero(self._among(ranges.code, library))
        outer = pick(ranges, self._among(ranges.code, operations))
        shown[rows] = ~inside_any(ranges.start[rows], ranges.end[rows], outer.start, outer.end)
        return pick(ranges, shown)

    def _find_loose(self, ranges: Intervals, codes: set[int]) -> Flags:
        """The bridge's stack always nests. Other stacks give way to it, and start/end ranges to all stacks."""
        spans = {code for code in codes if self._styles[code].type == START_END}
        stacked = codes - spans - self._ours
        loose = self._among(ranges.code, {code for code in spans if self._styles[code].changes_thread})
        if stacked and len({self._styles[code].domain if code in stacked else -1 for code in codes - spans}) > 1:
            rows = np.flatnonzero(~self._among(ranges.code, spans))
            loose[rows] = crossing(ranges.start[rows], ranges.end[rows], self._among(ranges.code[rows], stacked))
        if spans:
            rest = slice(None) if not loose.any() else np.flatnonzero(~loose)
            loose[rest] = crossing(ranges.start[rest], ranges.end[rest], self._among(ranges.code[rest], spans))
            rows = np.flatnonzero(self._among(ranges.code, spans & self._ours) & ~loose)
            loose[rows] = of_other_tasks(pick(ranges, rows))
        return loose

    def starts_of(self, name: str) -> list[Integers]:
        codes = {code for code, frame in self.frames.items() if frame.key.name == name}
        return [ranges.start[self._among(ranges.code, codes)] for ranges in self._threads.values()]

    def is_span(self, codes: Integers) -> Flags:
        return self._among(codes, {code for code in self.frames if self._styles[code].type == START_END})

    def default_domain_keys(self) -> set[Key]:
        return {self.frames[code].key for code in self._foreign if not self._styles[code].domain}

    def take_threads(self) -> Iterator[ThreadRanges]:
        while self._threads:
            thread = next(iter(self._threads))
            ranges, codes = self._threads.pop(thread), set(self._codes[thread])
            if not codes <= self._ours:
                ranges = self._without_hidden(ranges)
            if len(ranges.start):
                yield ThreadRanges(thread, ranges, self._find_loose(ranges, codes & set(self.frames)))
