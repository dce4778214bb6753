"""A target for each parser; see harness.py. Each changes only the part of its input that this parser reads."""

import contextlib
import gzip
import io
import json
import lzma
import os
import shutil
import sqlite3
import struct
import tarfile
from pathlib import Path

import pytest
from fuzz import mutations
from fuzz.harness import or_refused, read_in_every_way

from nvtxbridge import _constants as c
from nvtxbridge.cli import parsing, windows
from nvtxbridge.report import load, runs, write
from nvtxbridge.report.model.process import Source
from nvtxbridge.report.readers import nsys
from nvtxbridge.report.readers.ncu import file as ncu_file
from nvtxbridge.report.symbols import sites
from nvtxbridge.report.symbols.cubins import Cubin
from nvtxbridge.report.symbols.dwarf.elf import Elf
from support import DATA, ROOT, complaints, jobs, need_module, need_program, run
from support.native import Host, kernel, region

_OTHER_READINGS = [{}, {}, {"by": "line"}, {"by": "shape"}, {"by": "module"}, {"by": "thread"}, {"steps": "2:3"}]


def _read(path, chance):
    return read_in_every_way(path, **chance.choice(_OTHER_READINGS))


def unpack(archive):
    with tarfile.open(DATA / f"stored/{archive}.tar.xz") as opened:
        for member in filter(tarfile.TarInfo.isfile, opened):
            Path(member.name).parent.mkdir(exist_ok=True)
            Path(member.name).write_bytes(opened.extractfile(member).read())


def _copy(file):
    name = Path(file.name.removesuffix(".xz"))
    name.write_bytes(lzma.decompress(file.read_bytes()) if file.suffix == ".xz" else file.read_bytes())
    return name


def _changing(profiles, mutate):
    """`profiles` tells for each file that may be changed what is then read."""
    originals = {Path(file): Path(file).read_bytes() for file in profiles}

    def read_mutant(chance):
        file, profile = chance.choice(list(profiles.items()))
        for each, original in originals.items():
            each.write_bytes(mutate(original, chance) if each == Path(file) else original)
        return _read(profile, chance)

    return read_mutant


def _binary(data, chance):
    return mutations.of_bytes(data, chance, mutations.used_places(data))


def _without_padding(data):
    (offset,), chunks = struct.unpack_from("<Q", data, 16), b""
    while offset < len(data):
        sort, size, used = struct.unpack_from("<III", data, offset)
        chunks += struct.pack("<III116x", sort, 128 + used, used) + data[offset + 128 : offset + 128 + used]
        offset += size
    return data[:16] + struct.pack("<QQ", 296, 296 + len(chunks)) + data[32:296] + chunks


def recording(*files):
    if not files:
        unpack("windows")
        files = (DATA / "version1.nvtxrec", DATA / "samples.nvtxrec", *Path("recording").glob("*.nvtxrec"))
    copies = [Path(f"mutant{number}.nvtxrec") for number in range(len(files))]
    for copy, file in zip(copies, files, strict=True):
        copy.write_bytes(_without_padding(file.read_bytes()))
    return _changing({copy: copy for copy in copies}, _binary)


def kineto():
    keys = """traceEvents ph cat name pid tid ts dur args correlation device stream bytes grid block dtype rank id
    numSms world_size computeMajor maxThreadsPerMultiprocessor regsPerMultiprocessor baseTimeNanoseconds""".split()
    keys += ["registers per thread", "shared memory", "Collective name", "Group size", "In msg nelems"]
    keys += ["WARNING", "Input Dims", "Input type", "Input Strides", "Concrete Inputs"]
    trace = json.loads(gzip.decompress((DATA / "kineto/two-ranks/rank0.pt.trace.json.gz").read_bytes()))
    events = [each for each in trace["traceEvents"] if each.get("cat") not in ("ac2g", "fwdbwd", "gpu_user_annotation")]
    shapes = {"Input type": ["float"] * 3, "Input Dims": [[8], [4, 16], [16, 8]]}
    shapes |= {"Input Strides": [[1], [16, 1], [1, 16]], "Concrete Inputs": [""] * 3}
    for each in events:
        if each["name"] == "aten::addmm":
            each["args"] |= shapes
    Path("real.json").write_text(json.dumps(trace | {"traceEvents": events, "WARNING": ["Exceeded max"]}))
    job = jobs.training(2, steps=6, late=1).write_traces()
    profiles = {"real.json": "real.json", f"{job}/rank1.pt.trace.json": job}
    return _changing(profiles, lambda text, chance: mutations.of_json(text, chance, set(keys)))


def merged_trace():
    """Another tool's, for `--merge`. The timeline must stay JSON, which has no NaN and no Infinity."""
    report = load(_copy(DATA / "cupy.sqlite"))
    events = [
        {"ph": "M", "name": "thread_name", "pid": 1, "tid": 2, "args": {"name": "warp 0"}},
        {"ph": "X", "name": "load", "pid": 1, "tid": 2, "ts": 500, "dur": 1.5},
        {"ph": "C", "name": "queue", "pid": 1, "ts": 502.5, "args": {"depth": 0.5}},
    ]

    def merge():
        write(report, out := io.StringIO(), "trace", merge="inner.json", at="squared", merge_unit="us")
        return repr(json.loads(out.getvalue(), parse_constant=pytest.fail))

    def read_mutant(chance):
        Path("inner.json").write_bytes(mutations.of_json(json.dumps({"traceEvents": events}).encode(), chance))
        return or_refused(merge, "inner.json")

    return read_mutant


def step_counts():
    unpack("windows")
    profiles = {
        next(Path("recording").glob("*.nvtxsteps")): "recording",
        "graph-window.nvtxsteps": "graph-window.sqlite",
    }

    def mutate(data, chance):
        return mutations.of_bytes(data, chance, chance.choice([range(96), mutations.used_places(data)]))

    return _changing(profiles, mutate)


def saved_sites():
    unpack("00bbabc")
    folders = ("kokkos", "kokkos-nsys", "ranks")
    return _changing({next(Path(folder).glob("*.nvtxsym")): folder for folder in folders}, mutations.of_json)


def stamp():
    """The next job's ranks read it too."""
    unpack("tasks-and-ranks")
    read = _changing({next(Path(each).glob("*.nvtxrun")): each for each in ("ranks", "repeats")}, mutations.of_json)
    return lambda chance: read(chance) + runs.run_of_rank(Path("ranks"), "job", 0, 2)


def _cells(profiles, *choices, mutate=mutations.of_cell):
    """Changes cells of nsys's exports. A choice is a table, a column, and a condition on the rows."""
    found = {}
    for export in profiles:
        with contextlib.closing(sqlite3.connect(export)) as database:
            database.text_factory = bytes
            for table, column, condition in choices:
                with contextlib.suppress(sqlite3.OperationalError):  # nsys leaves out what would be empty
                    if rows := database.execute(f"SELECT rowid, [{column}] FROM {table} WHERE {condition}").fetchall():
                        found.setdefault(export, []).append((table, column, rows))
    originals = {export: Path(export).read_bytes() for export in profiles}

    def read_mutant(chance):
        export = chance.choice(list(profiles))
        with contextlib.closing(sqlite3.connect(export)) as database:
            database.execute("PRAGMA synchronous = OFF")
            for _ in mutations.few(chance):
                table, column, rows = chance.choice(found[export])
                row, value = chance.choice(rows)
                changed = mutate(value, chance)
                spelled = "CAST(? AS TEXT)" if isinstance(changed, bytes) else "?"
                database.execute(f"UPDATE OR IGNORE {table} SET [{column}] = {spelled} WHERE rowid = {row}", [changed])
            database.commit()
        outcome = _read(profiles[export], chance)
        Path(export).write_bytes(originals[export])  # not after a finding, which needs the mutant
        return outcome

    return read_mutant


def _alone(*exports):
    return {export: export for export in exports}


def _topic(name):
    return "StringIds", "value", f"value GLOB 'nvtxbridge.{name}*'"


def facts():
    unpack("00bbabc")
    exports = _alone("kokkos-nsys/kokkos.sqlite", "unclosed-nsys/unclosed.sqlite", _copy(DATA / "two_loops.sqlite"))
    return _cells(exports, *map(_topic, ("run", "label", "loss", "memory", "device", "pass")))


def marks():
    """The ranges' categories and payloads, the sites, the work of operators, and a window's title."""
    unpack("windows"), unpack("00bbabc")
    exports = _alone("graph-window.sqlite", "tasks-nsys/tasks.sqlite", _copy(DATA / "limits/torch.sqlite.xz"))
    return _cells(
        exports,
        ("NVTX_EVENTS", "category", "category"),
        ("NVTX_EVENTS", "uint64Value", "uint64Value"),
        ("NVTX_EVENTS", "text", f"eventType = 33 AND category <= {c.CATEGORY_RANK}"),
        ("NVTX_EVENTS", "text", "text GLOB 'nvtxbridge window*'"),
        ("StringIds", "value", "value GLOB 'nvtxbridge window*'"),
        ("StringIds", "value", "id IN (SELECT textId FROM NVTX_EVENTS WHERE eventType = 34)"),
    )


def capture_log():
    unpack("windows")
    ties = ("NVTX_EVENTS", "text", f"category >= {c.CATEGORY_CLOCK}")
    return _cells(_alone("graph-window.sqlite"), _topic("capture"), _topic("capture"), ties)


def schedules():
    def mutate(fact, chance):
        key, _, text = fact.rpartition(b"\x1f")
        if chance.randrange(10) == 0:
            return mutations.of_text(key, chance) + b"\x1f" + text
        return key + b"\x1f" + mutations.of_json(text, chance)

    unpack("windows")
    return _cells(_alone("jax.sqlite"), _topic("schedule"), mutate=mutate)


def nccl_payloads():
    job = jobs.Job(2)
    world = job.make_group(0, 1)
    for _ in job.steps(4):
        job.compute("gemm", jobs.MS), job.collective(world, jobs.MS), job.send(world, 0, 1, jobs.MS)
    payloads = ("NVTX_EVENTS", "jsonText", "jsonText IS NOT NULL")
    return _cells(dict.fromkeys(job.write(), "job"), payloads, mutate=mutations.of_json)


def export():
    """What nsys itself writes, in the columns that the readers name."""
    files = [DATA / "cupy_graph.sqlite", DATA / "limits/heat.sqlite.xz"]
    exports = _alone(*map(_copy, [*files, ROOT / "benchmarks/diagnosis/profiles/mpi_late.sqlite.xz"]))
    columns = set()
    for file in exports:
        with contextlib.closing(sqlite3.connect(file)) as database:
            query = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE NOT c.pk"
            columns.update(database.execute(query))
    readers = "".join(file.read_text() for file in Path(nsys.__file__).parent.glob("*.py"))
    return _cells(exports, *((table, column, "1") for table, column in sorted(columns) if column in readers))


def steps_option():
    """From the command line and an earlier run's marker to the variable that the library reads."""
    marker = json.dumps({"marker": "step", "before": 2, "each": 3}).encode()

    def plan(steps):
        options = parsing.parse(["record", f"--steps={os.fsdecode(steps)}", "app"])
        variables = windows.variables(windows.plan(options, [Path()], {}), "record", Path("/"))
        assert b"\0" not in os.fsencode("".join(variables.values())), "no program can be started with that"
        assert all(0 <= int(number) < 2**64 for number in variables["NVTXBRIDGE_WINDOW"].split()[1:5])
        return repr(variables)

    def read_mutant(chance):
        steps = mutations.of_text(b"3:10", chance) if chance.randrange(2) else b"3:10"
        Path(".app.nvtxloop").write_bytes(mutations.of_json(marker, chance))
        return or_refused(lambda: plan(steps), "--steps")

    return read_mutant


def window_variable():
    """The library's side of that. It is for `record`, since the library would wait for an nsys."""
    host, steps = Host(), region("step", kernel("k")) * 8

    def read_mutant(chance):
        numbers = os.fsdecode(mutations.of_text(b"3 5 0 1", chance).replace(b"\0", b""))
        (folder := Path("counts").absolute()).mkdir(exist_ok=True)
        variables = {"NVTXBRIDGE_MARKER": "step", "NVTXBRIDGE_WINDOW": f"record {numbers} {folder}"}
        played = host.play(*steps, env=variables)
        assert len(complaints(played.stderr)) == len(played.stderr.splitlines())
        if played.folder.exists():
            shutil.copytree(folder, played.folder, dirs_exist_ok=True)
            read_in_every_way(played.folder)
            shutil.rmtree(played.folder)
        shutil.rmtree(folder)
        return repr(played.nvtx.names())

    return read_mutant


def _lowered():
    need_module("jax")
    import jax

    def model(x):
        x, _ = jax.lax.scan(lambda x, _: (jax.numpy.tanh(x @ x), None), x, length=3)
        return jax.lax.cond(x.sum() > 0, jax.numpy.sort, jax.numpy.exp, x)

    on_cpu = jax.sharding.SingleDeviceSharding(jax.devices("cpu")[0])
    return jax.jit(model).lower(jax.ShapeDtypeStruct((8, 8), "float32", sharding=on_cpu))


def _module_text(text, parse):
    def read_mutant(chance):
        mutant = os.fsdecode(mutations.of_text(text.encode(), chance))
        return or_refused(lambda: repr(parse(mutant)), "text of the module")

    return read_mutant


def xla_module():
    text = _lowered().compile().as_text()
    from nvtxbridge.connectors.jax import hlo, schedule

    def parse(text):
        found = schedule.Schedule(hlo.parse(text), lambda operation: operation)
        return found.steps, found.origins

    return _module_text(text, parse)


def lowered_module():
    text = _lowered().as_text(debug_info=True)
    from nvtxbridge.connectors.jax import cached

    return _module_text(text, lambda text: sorted(cached.lowered_operations(text)))


def _places(data, *sections):
    """Of these sections, of the file's header, and of its table of sections."""
    contents = list(filter(None, map(Elf(data + b"\0").section, sections)))
    table = int.from_bytes(data[40:48], "little")
    return [range(64), range(table, len(data)), *(range(at := data.index(own), at + len(own)) for own in contents)]


def cubins():
    originals = []
    for name in ("adjacent_calls", "wrapped_linked"):
        with ncu_file.uncompressed(DATA / f"{name}.ncu-repz") as plain:
            originals.append(min((each for each in ncu_file.cubins(plain) if Cubin(each).sizes), key=len))
    places = [_places(each, ".debug_line", ".debug_str", ".rela.debug_line", ".symtab") for each in originals]

    def read_mutant(chance):
        data, own = chance.choice(list(zip(originals, places, strict=True)))
        cubin = Cubin(mutations.of_bytes(data, chance, chance.choice(own)))
        return repr([sorted(cubin.code(name).chains) for name in cubin.sizes])

    return read_mutant


_SOURCE = """
volatile int sink;
static inline void inner(int n) { for (int i = 0; i < n; i++) sink = sink * i; }
inline void outer(int n) { inner(n); if (sink) inner(sink); }
int main(int count, char **) { outer(count); }
"""


def split_dwarf():
    """The sources have moved, so that the readers also look for those."""
    places = {}
    for version in ("4", "5"):
        Path(version, "src").mkdir(parents=True)
        Path(version, "src/app.cpp").write_text(_SOURCE)
        flags = [f"-gdwarf-{version}", "-gsplit-dwarf", "-O2", f"-ffile-prefix-map={Path(version).absolute()}=/gone"]
        run(need_program("g++"), *flags, "-Wl,--build-id", "src/app.cpp", "-o", "app", cwd=version)
    run(need_program("dwp"), "-o", "app.dwp", "app.dwo", cwd="4")
    Path("4/app.dwo").unlink()
    names = [f".debug_{name}" for name in "info abbrev line addr ranges rnglists str_offsets cu_index".split()]
    for file in map(Path, ("4/app", "4/app.dwp", "5/app", "5/app.dwo")):
        places[file] = (data := file.read_bytes()), _places(data, *names, *(f"{name}.dwo" for name in names))

    def read_mutant(chance):
        file = chance.choice(list(places))
        (data, own), binary = places[file], Path(file.parent, "app")
        original = places[binary][0]
        start = original.index((elf := Elf(original)).section(".text"))
        texts = {
            n: f"native\x1f{binary.absolute()}\x1f{elf.build_id}\x1f{start + n:x}".encode() for n in range(1, 99, 7)
        }
        _replace(file, mutations.of_bytes(data, chance, chance.choice(own)))
        found = sites.resolve(texts, Source(file="run", format="recording"))
        _replace(file, data)
        return repr(found)

    return read_mutant


def _replace(file, data):
    """The old file may still be mapped."""
    Path("new").write_bytes(data)
    shutil.move("new", file)


TARGETS = {
    target.__name__: target
    for target in (
        *(recording, kineto, merged_trace, export, marks, facts, capture_log, schedules, nccl_payloads),
        *(step_counts, saved_sites, stamp, steps_option, window_variable),
        *(xla_module, lowered_module, cubins, split_dwarf),
    )
}
