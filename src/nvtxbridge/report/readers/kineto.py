"""The traces that PyTorch's own profiler writes, as JSON or gzipped JSON. Each holds one process."""

import array
import collections
import decimal
import gzip
import io
import math
import re
import types
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ijson
import numpy as np

from nvtxbridge._messages import DAMAGED, Error, describe
from nvtxbridge.report.model import progress
from nvtxbridge.report.model.devices import Config, Device
from nvtxbridge.report.model.keys import WORK, Key
from nvtxbridge.report.model.process import MOST_RANKS, Process, Source
from nvtxbridge.report.readers import cuda, kineto_collectives, kineto_shapes, naming
from nvtxbridge.report.readers.kineto_collectives import whole
from nvtxbridge.report.readers.request import Request
from nvtxbridge.report.trace.arrays import NONE
from nvtxbridge.report.trace.tables import KERNEL, Calls, Nesting, Ranges, Style, Trace, Work, WorkName

_MODULE = "nn.Module: "
_RANGES = {"cpu_op", "operator", "user_annotation"}
_CALLS = {"cuda_runtime", "cuda_driver", "runtime"}
_WORK = {"kernel", "gpu_memcpy", "memcpy", "gpu_memset", "memset"}
_READS = ("aten::item", "aten::is_nonzero", "aten::_local_scalar_dense")
_RANK, _RANKS, _GPUS = "distributedInfo.rank", "distributedInfo.world_size", "deviceProperties.item.id"
_PROPERTIES = [
    f"deviceProperties.item.{name}"
    for name in """name computeMajor computeMinor numSms maxThreadsPerMultiprocessor regsPerMultiprocessor
    sharedMemPerMultiprocessor""".split()
]
_FACTS = {_RANK, _RANKS, _GPUS, *_PROPERTIES, "baseTimeNanoseconds", "host_name", "WARNING.item"}
_ENDLESS, _STRIDE = 2048, 64


def _style(category: str, name: str) -> Style:
    """The kinds are those that the bridge gives the same ranges."""
    if category == WORK:
        return Style(Key(name, WORK))
    if name.startswith("gloo:"):  # it goes on after the call that began it
        return Style(Key(name, "section"), nesting=Nesting.SPAN, framework="torch")
    if category not in ("cpu_op", "operator"):
        kind = "kernel" if name.startswith("nccl:") else "region"
        return Style(Key(name.removeprefix(_MODULE), kind), nesting=Nesting.STACKED, framework="torch")
    is_region = name.startswith(("autograd::engine::", "ProfilerStep#", "Torch-Compiled Region"))
    return Style(Key(name, "fence" if name in _READS else "region" if is_region else "kernel"), framework="torch")


def _work_names(events: list[tuple[str, str]]) -> Iterator[WorkName]:
    symbols = {name: naming.Symbol(*[name.encode(errors="replace")] * 3) for sort, name in events if sort == "kernel"}
    named = naming.name_symbols(symbols.values())
    for category, name in events:
        if category == "kernel":
            key, label = named[symbols[name]]
            yield WorkName(KERNEL, key, label, key.name, mangled=name)
        elif "memset" in category:
            yield cuda.FILL_NAME
        else:
            ends = re.search(r"\b([HDAP])to([HDAP])\b", name)
            direction = "-to-".join(cuda.PLACES[end] for end in ends.groups()) if ends else ""
            yield cuda.copy_name(direction, "Pageable" in name)


def _number(value: object) -> int:
    """Old traces have ids such as "stream 7"."""
    return abs(value) if isinstance(value, int) else int(re.sub(r"\D", "", str(value)) or 0)


class _Events:
    """Rows of numbers for each table, one after the other."""

    def __init__(self) -> None:
        self.ranges, self.calls, self.work = (array.array("q") for _ in range(3))
        self.range_names: dict[tuple[str, str], int] = {}
        self.work_names: dict[tuple[str, str], int] = {}
        self.programs: dict[object, str] = {}
        self.collectives = kineto_collectives.Collectives()
        self.configs: dict[Config, int] = {}
        self.operations: list[kineto_shapes.Operation] = []
        self.pid: object = 0

    def _launch(self, details: dict[str, Any]) -> tuple[int, int]:
        """Its blocks and its config."""
        blocks, threads = (math.prod(map(whole, details.get(name) or [0])) for name in ("grid", "block"))
        if blocks <= 0 or not 0 < threads <= 1024 or "registers per thread" not in details:
            return 0, NONE
        config = Config(threads, whole(details["registers per thread"]), whole(details.get("shared memory", 0)))
        return blocks, self.configs.setdefault(config, len(self.configs))

    def mark_operations(self) -> None:
        """As the bridge does: just before the operator's end, with its duration."""
        for thread, start, end, _, text in kineto_shapes.counted(self.operations):
            code = self.range_names.setdefault((WORK, text), len(self.range_names))
            self.ranges.extend((end - 1, end - 1, thread, code, end - 1 - start))
        self.operations.clear()

    def add(self, event: dict[str, Any]) -> None:
        category, name, details = str(event.get("cat")).lower(), str(event.get("name")), event.get("args") or {}
        if name == "process_name":
            self.programs[event.get("pid")] = str(details.get("name", ""))
        is_range = category in _RANGES or (category == "python_function" and name.startswith(_MODULE))
        if event.get("ph") != "X" or not (is_range or category in _CALLS or category in _WORK):
            return
        start = round(event["ts"] * 1000)
        times, correlation = (start, start + max(round(event["dur"] * 1000), 0)), details.get("correlation", NONE)
        if category in _WORK:
            device, stream = details.get("device", event["pid"]), details.get("stream", event["tid"])
            code = self.work_names.setdefault((category, name), len(self.work_names))
            self.work.extend((*times, _number(device), _number(stream), correlation, code, details.get("bytes", 0), 0))
            self.work.extend(self._launch(details))
            if "Collective name" in details:
                self.collectives.add(correlation, details)
            return
        self.pid = event["pid"] or self.pid
        if is_range:
            code = self.range_names.setdefault((category, name), len(self.range_names))
            self.ranges.extend((*times, _number(event["tid"]), code, 0))
            if text := kineto_shapes.spell(name, details):
                self.operations.append(kineto_shapes.Operation(_number(event["tid"]), *times, text.split()[0], text))
        else:
            self.calls.extend((*times, _number(event["tid"]), correlation, cuda.role_of(name)))


def _as_text(stored: io.BufferedReader) -> io.TextIOWrapper:
    source: Any = gzip.GzipFile(fileobj=stored) if stored.peek(2).startswith(b"\x1f\x8b") else stored
    return io.TextIOWrapper(source, encoding="utf-8-sig", errors="replace")


def _check_runs(text: bytes) -> None:
    """ijson's parser crashes on a number of thousands of digits, and its memory is quadratic in the depth of lists.
    A sample of the bytes tells at almost no cost whether there can be such a run."""
    sample = text[::_STRIDE]
    for what, sign in (("digits", rb"\d"), ("open brackets", rb"\[")):
        if re.search(b"%b{%d}" % (sign, _ENDLESS // _STRIDE), sample) and re.search(b"%b{%d}" % (sign, _ENDLESS), text):
            raise ijson.JSONError(f"it has thousands of {what} in a row")


def _parse(file: Path) -> tuple[_Events, dict[str, list[Any]]]:
    events, facts = _Events(), collections.defaultdict(list)

    def noting_facts(tokens: Iterator[tuple[str, str, Any]]) -> Iterator[tuple[str, str, Any]]:
        for token in tokens:
            if token[0] in _FACTS:
                facts[token[0]].append(token[2])
            yield token

    progress.expect(file.stat().st_size, decoding=0.95)
    with file.open("rb") as stored, _as_text(stored) as text:

        def read_text(size: int) -> bytes:
            before, found = stored.tell(), text.read(size).encode()  # the parser wants valid UTF-8
            progress.decoded(stored.tell() - before)
            _check_runs(found)
            return found

        clean = types.SimpleNamespace(read=read_text)
        for event in ijson.items(noting_facts(ijson.parse(clean)), "traceEvents.item"):
            events.add(event)
    events.mark_operations()
    return events, facts


def _columns(rows: "array.array[int]", count: int) -> list[Any]:
    return list(np.frombuffer(rows, np.int64).reshape(-1, count).T.copy())


def _device(facts: dict[str, list[Any]]) -> Device | None:
    """Only if all the machine's GPUs are of one model, and NVIDIA's."""
    if any(len(set(facts[name])) != 1 for name in _PROPERTIES):
        return None
    name, major, minor, multiprocessors, threads, registers, shared_bytes = (facts[name][0] for name in _PROPERTIES)
    if not re.match("NVIDIA|Tesla|Quadro", str(name)):
        return None
    limits = map(whole, (multiprocessors, threads // 32, registers, shared_bytes))
    return Device(str(name), (whole(major), whole(minor)), *limits).completed()


def _trace(file: Path, events: _Events, facts: dict[str, list[Any]]) -> Trace:
    ranges, calls = Ranges(*_columns(events.ranges, 5)), Calls(*_columns(events.calls, 5))
    work = Work(*_columns(events.work, 10))
    tables = (ranges, calls, work)
    first = min((int(table.start.min()) for table in tables if len(table)), default=0)
    for table in tables:
        table.start -= first
        table.end -= first
    source = Source(file=str(file), format="kineto", pid=_number(events.pid))
    source.uses_gpu = True if len(work) else None if facts[_GPUS] else False
    source.program, source.host = events.programs.get(events.pid, ""), "".join(map(str, facts["host_name"]))
    source.origin_ns = int(sum(facts["baseTimeNanoseconds"])) + first
    for rank, ranks in zip(facts[_RANK], facts[_RANKS] or [0], strict=False):
        source.rank, source.ranks = whole(rank) if rank >= 0 else None, whole(ranks) if ranks <= MOST_RANKS else 0
    source.identity = f"{source.host}:{source.pid}:{source.rank}"  # a schedule writes a file for each cycle
    warnings = (str(text).strip() for text in facts["WARNING.item"])
    losses = [f"PyTorch's profiler lost events. It says: {text}" for text in warnings if "Exceeded max" in text]
    trace = Trace(
        Process(source, losses=losses, from_bridge=False),
        ranges,
        {code: _style(*event) for event, code in events.range_names.items()},
        calls,
        work,
        dict(enumerate(_work_names(list(events.work_names)))),
        has_gpu_times=len(work) > 0,
        began_late=True,
        device=_device(facts),
        configs=list(events.configs),
    )
    events.collectives.give_to(trace)
    return trace


def read(file: Path, _: Request) -> Iterator[Trace]:
    try:
        with decimal.localcontext(decimal.Context(Emax=99)):  # a time such as 1e999999 would take minutes to round
            trace = _trace(file, *_parse(file))
    except (ijson.JSONError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise Error(f"{file} is cut off or damaged: {str(error).splitlines()[0]}") from error
    except DAMAGED as error:
        raise Error(f"{file} has an event that PyTorch's profiler would not write: {describe(error)}") from error
    yield trace
