"""Lines inside a kernel. The reports are real runs on a GPU: ours, and the samples that come with Nsight Compute."""

import collections
import io
import json
import os
import random
import re
from pathlib import Path

import pytest

from nvtxbridge.report import load, write
from nvtxbridge.report.readers.ncu import file as ncu_file
from nvtxbridge.report.symbols import inlining, region_scopes
from nvtxbridge.report.symbols.cubins import Cubin
from support import DATA, PROGRAMS, as_json, cli, marked_lines, need_module, run
from support.device import (
    INCLUDE,
    TWO_LOOPS,
    assert_adjacent_calls,
    assert_cupy_kernels,
    assert_passes_lie_in_their_kernel,
    assert_remainders,
    assert_wrapped,
    cuda_program,
    ncu_sample,
    nvcc,
    places,
    regions,
    shares,
)

WRAPPED = DATA / "wrapped.ncu-repz"


@pytest.fixture(autouse=True)
def _reader():
    need_module("ncu_report")


def action_of(file):
    import ncu_report

    return ncu_report.load_report(str(file))[0][0]


def test_a_bank_conflict_is_found_at_its_line():
    done = cli("report", ncu_sample("transposeCoalesced"), "--by", "line")
    heading, first = done.stdout.partition("Inside transposeCoalesced:\n")[2].splitlines()[:2]
    assert re.split(r"\s{2,}", heading) == ["line", "instructions", "stalls", "mostly waits for", "source"]
    assert re.match(r"sharedBankConflicts.cu:\d+ .*%  .*shared.memory.* tile\[", first)
    assert "Inside" not in cli("report", ncu_sample("transposeCoalesced")).stdout


@pytest.mark.parametrize("name", ["transposeCoalesced", "addConstDouble3"])
def test_the_lines_add_up_to_what_ncu_counted(name):
    lines, action = as_json(ncu_sample(name))["kernel_lines"], action_of(ncu_sample(name))
    expected, executed = collections.Counter(), action.metric_by_name("inst_executed")
    for index in range(executed.num_instances()):
        expected[action.source_info(executed.correlation_ids().as_uint64(index)).line()] += executed.as_uint64(index)
    assert {line["line"]: line["instructions"] for line in lines} == +expected
    running = action.metric_by_name("smsp__pcsamp_warps_issue_stalled_selected").value()
    assert (
        sum(line["stall_samples"] for line in lines)
        == action.metric_by_name("smsp__pcsamp_sample_count").value() - running
    )
    assert [sum(line[share] for line in lines) for share in ("instruction_share", "stall_share")] == pytest.approx(
        [1, 1]
    )
    assert not any("Inlined" in note for note in as_json(ncu_sample(name))["notes"])


def test_a_region_has_the_instructions_of_its_scope_and_of_what_is_inlined_there():
    """The region is written into the report's copy of the source, and a comment is cut by as much."""
    file = ncu_sample("sobelFloat")
    ((_, source),) = dict(action_of(file).source_files()).items()
    lines = source.split("\n")
    call = next(number for number, line in enumerate(lines) if "= GetPixel" in line)
    macro = 'NVTXBRIDGE_DEVICE_REGION("pixel");'
    lines[call] = "{" + macro + lines[call].replace(";", ";}")
    edited = "\n".join(lines)
    comment = re.search(r"[\w ,.]{40,}", edited)
    edited = edited[: comment.start()] + edited[comment.start() + len(macro) + 2 :]
    Path("edited.ncu-rep").write_bytes(file.read_bytes().replace(source.encode(), edited.encode()))
    report = load("edited.ncu-rep", by="line")
    ((name, share),) = regions(report, "instruction_share").items()
    inside = sum(line.instruction_share for line in report.kernel_lines if line.site.line == call + 1)
    helpers = sum(line.instruction_share for line in report.kernel_lines if line.site.line < 80)
    assert name.endswith(" > pixel") and helpers > 0 and share == pytest.approx(inside + helpers)
    assert re.search(r"^region +instructions +stalls +where\npixel ", str(report), re.M)


def test_two_loops_have_their_shares_of_instructions_and_of_cycles():
    assert regions(load(DATA / "two_loops.ncu-repz"), "instruction_share") == TWO_LOOPS
    report = load(DATA / "two_loops.sqlite")
    assert regions(report, "share") == TWO_LOOPS and any("among the copies" in note for note in report.notes)
    assert_passes_lie_in_their_kernel(DATA / "two_loops.sqlite")


def test_the_compilers_subroutines_count_under_their_callers():
    assert_remainders(load(DATA / "remainders.ncu-repz"))


def edited(report, *replacements):
    """A copy of a report in which texts are replaced by others of their length."""
    with ncu_file.uncompressed(report) as plain:
        content = plain.read_bytes()
    for old, new in replacements:
        assert len(old) == len(new) and old in content
        content = content.replace(old, new)
    Path("edited.ncu-rep").write_bytes(content)
    return "edited.ncu-rep"


@pytest.mark.parametrize("file", [WRAPPED, DATA / "wrapped_linked.ncu-repz"], ids=["whole", "rdc"])
def test_lines_and_regions_through_wrappers(file):
    assert_wrapped(load(file))


def test_a_helper_that_is_inlined_several_times_in_a_row():
    assert_adjacent_calls(load(DATA / "adjacent_calls.ncu-repz"))


def test_a_function_that_several_regions_call_counts_in_those_around_all(monkeypatch):
    """The load before the region is passed off as a second call."""
    import ncu_report

    listed = ncu_report.IAction.sass_by_pc
    monkeypatch.setattr(ncu_report.IAction, "sass_by_pc", lambda *at: listed(*at).replace("LDG.E", "CALL.ABS"))
    report = load(DATA / "wrapped_linked.ncu-repz")
    (share,) = (share for name, share in regions(report, "instruction_share").items() if "called" in name)
    assert share < 0.01 and "called from several regions" in " ".join(report.instruction_counters.notes)


def test_skip_frames_replaces_the_recognition_of_wrappers():
    main, physics, loops = (places(PROGRAMS / "wrapped" / name) for name in ("main.cu", "physics.cuh", "loops.cuh"))
    for pattern in ("^relax$", r"physics\.cuh"):
        report = load(WRAPPED, skip_frames=pattern)
        assert sorted(shares(report, "inlined").values())[-2:] == pytest.approx([0.25, 0.75], abs=0.01)
        assert physics["relax"] not in shares(report, "inlined")
        assert main["repeat"] not in shares(report, "nested") and loops["index"] in shares(report, "nested")


def test_cupys_lines_are_in_the_python_file():
    assert_cupy_kernels(load(DATA / "cupy_kernels.ncu-repz"))


def test_a_module_with_the_kernels_name_and_other_lines_is_refused(monkeypatch):
    """The second module's `twin` has the instructions of the first one's, and most of its lines."""
    first = places(PROGRAMS / "wrapped/main.cu")["first twin"]
    every, expected = ncu_file.cubins, shares(load(WRAPPED), "twin")[first]
    monkeypatch.setattr(ncu_file, "cubins", lambda file: list(every(file))[:1])
    report = load(WRAPPED)
    assert shares(report, "twin")[first] == expected
    assert "lacks the kernel's machine code" in " ".join(report.instruction_counters.notes)


def test_damaged_modules_leave_ncus_own_lines(monkeypatch):
    every, chance = ncu_file.cubins, random.Random(0)

    def damaged(file):
        for content in every(file):
            at = chance.choice([chance.randrange(64), chance.randrange(5800, 6800), chance.randrange(len(content))])
            yield content[:at] + chance.randbytes(4) + content[at + 4 :]

    monkeypatch.setattr(ncu_file, "cubins", damaged)
    for _ in range(20):
        assert sum(line.instruction_share for line in load(WRAPPED).kernel_lines) == pytest.approx(6)


def test_the_instances_of_a_label_are_shown_apart(monkeypatch):
    """Stands in for a Kokkos program, whose report would hold Kokkos' code."""
    from nvtxbridge.report.model.keys import Key
    from nvtxbridge.report.readers.ncu import launches

    def labelled(launch, names, process):
        return [Key("Flux" if b"flux" in launch.symbol.mangled else "other", "for")]

    monkeypatch.setattr(launches, "_keys", labelled)
    report, physics, out = load(WRAPPED, by="line"), marked_lines(PROGRAMS / "wrapped/physics.cuh"), io.StringIO()
    write(report, out, "table", filter="Flux")
    tables = dict(re.findall(r"^Inside (.*):\n((?:.+\n)+)", out.getvalue(), re.M))
    assert set(tables) == {"Flux {flux<0>}", "Flux {flux<1>}"}
    figures = dict(re.findall(r"^(Flux \{.*\}) +for +1 +(.*)$", out.getvalue(), re.M))
    assert set(figures) == set(tables) and len(set(figures.values())) == 2
    assert "site: flux 0" in tables["Flux {flux<0>}"] and "site: flux 0" not in tables["Flux {flux<1>}"]
    write(report, out := io.StringIO(), "json", filter="Flux")
    document = json.loads(out.getvalue())
    assert {physics["flux 0"], physics["flux 1"]} < {line["line"] for line in document["kernel_lines"]}
    for part in (document, *document["kernel_instances"]):
        assert sum(line["stall_share"] for line in part["kernel_lines"]) == pytest.approx(1)
    assert {(each["kernel"], each["name"]) for each in document["kernel_instances"]} == {
        ("Flux", name) for name in tables
    }


def test_a_file_that_is_newer_than_its_kernel_shows_no_text():
    def texts(report):
        return {Path(line.site.file).name for line in report.kernel_lines if line.text}

    with ncu_file.uncompressed(WRAPPED) as plain:
        compiled = Cubin(next(ncu_file.cubins(plain))).files["/tmp/programs/wrapped/physics.cuh"]
    here = "/proc/self/cwd/folder"
    source = Path("folder/physics.cuh")
    source.parent.mkdir()
    source.write_text((PROGRAMS / "wrapped/physics.cuh").read_text())
    file = edited(WRAPPED, (b"/tmp/programs/wrapped", here.encode()))
    os.utime(file, (compiled.modified_s + 100,) * 2)
    for age, is_shown in ((0, True), (50, False), (200, True)):  # in the last case, ncu has imported it before
        os.utime(source, (compiled.modified_s + age,) * 2)
        report = load(file)
        assert ("physics.cuh" in texts(report)) == is_shown and "main.cu" in texts(report)
        assert any("physics.cuh is newer" in note for note in report.instruction_counters.notes) != is_shown

    def size(number):
        return bytes([number & 0x7F | 0x80, number >> 7])

    longer = load(edited(WRAPPED, (size(1710) + b"loops.cuh", size(1700) + b"loops.cuh")))
    assert "main.cu" not in {
        Path(line.site.file).name for line in longer.kernel_lines if line.text and "twin" not in line.kernel.name
    }
    assert not longer.device_regions


def test_without_the_counters_it_says_what_to_do():
    assert "nvtxbridge ncu --inside" in str(load(DATA / "cupy.ncu-rep", by="line"))


def test_without_line_tables_it_says_how_to_get_them(monkeypatch):
    import ncu_report

    monkeypatch.setattr(ncu_report.IAction, "source_info", lambda action, address: None)
    report = load(ncu_sample("sobelFloat"), by="line")
    assert report.kernel_lines == [] and "Compile it with -lineinfo" in str(report)


def compiled(source):
    """The inline chain of each instruction of its one kernel."""
    nvcc("-cubin", "-lineinfo", "--extended-lambda", source, "-o", "app.cubin")
    cubin = Cubin(Path("app.cubin").read_bytes())
    (code,) = map(cubin.code, cubin.sizes)
    return [code.rows_at(offset)[-1] for offset in range(0, code.size, 16)]


def test_a_frameworks_code_counts_under_the_applications_innermost_line():
    Path("helper.h").write_text(
        "__device__ inline float square(float x) {\nreturn x * x + __shfl_down_sync(~0U, x, 1);\n}"
    )
    Path("Kokkos_Launch.hpp").write_text("template <class F> __global__ void launch(F f) {\nf(threadIdx.x);\n}")
    Path("app.cu").write_text("""#include "helper.h"
        #include "Kokkos_Launch.hpp"
        void run(float *x) {
            launch<<<1, 32>>>([=] __device__(int i) {
                x[i] = square(x[i]);
            });
        }""")
    chains = compiled("app.cu")
    assert "sm_30_intrinsics.hpp" in {Path(chain[0].file).name for chain in chains}
    chosen = {(Path(site.file).name, site.line) for site in map(inlining.Lines(chains).of, chains)}
    assert {place for place in chosen if place[0] != "Kokkos_Launch.hpp"} == {("app.cu", 5), ("helper.h", 2)}


def test_a_long_function_that_takes_a_lambda_keeps_its_lines():
    steps = "".join(f"x = f(x) * x + {step}.5f;\n" for step in range(10))
    Path("app.cu").write_text(f"""template <class F> __device__ float solve(F f, float x) {{\n{steps}return x; }}
        __global__ void kernel(float *x) {{ *x = solve([](float y) {{ return y + 1; }}, *x); }}""")
    chains = compiled("app.cu")
    assert {site.line for site in map(inlining.Lines(chains).of, chains)} >= set(range(2, 12))


@pytest.mark.parametrize("architecture", ["sm_75", "sm_100"])
def test_each_call_of_a_helper_has_its_own_instructions(architecture):
    """The innermost lines are those that nvdisasm lists."""
    source = PROGRAMS / "adjacent_calls.cu"
    run(cuda_program("nvcc"), f"-arch={architecture}", INCLUDE, "-cubin", "-lineinfo", source, "-o", "app.cubin")
    code, at = Cubin(Path("app.cubin").read_bytes()).code("_Z8adjacentPf"), marked_lines(source)
    listing = run(cuda_program("nvdisasm"), "--print-code", "--print-line-info", "app.cubin").stdout
    listed = re.findall(r", line (\d+).*\n\s*/\*(\w+)\*/", listing)
    assert len(listed) > 4 and all(code.rows_at(int(offset, 16))[-1][0].line == int(line) for line, offset in listed)
    chains = (code.rows_at(offset)[-1] for offset in range(0, code.size, 16))
    callers = collections.Counter(chain[1].line for chain in chains if chain[0].line == at["relax"])
    assert (callers[at["first"]], callers[at["second"]], callers.total()) == pytest.approx((64, 64, 256), abs=2)


@pytest.mark.parametrize("order", [1, -1])
def test_inlined_functions_keep_their_names_in_a_module_of_several_files(order):
    sources = sorted((PROGRAMS / "wrapped").glob("*.cu"))[::order]
    flags = ["-arch=sm_90", INCLUDE, "-rdc=true", "-lineinfo", "--extended-lambda", "-dlink", "-cubin"]
    run(cuda_program("nvcc"), *flags, *sources, "-o", "app.cubin")
    cubin, at = Cubin(Path("app.cubin").read_bytes()), places(PROGRAMS / "wrapped/main.cu")
    (chains,) = (cubin.code(name).chains for name in cubin.sizes if "nested" in name)
    assert {at["repeat"][1], at["body"][1]} <= {site.line for site in map(inlining.Lines(chains).of, chains)}


def test_scopes_are_found_past_comments_strings_and_macros():
    scopes = region_scopes.find(
        r"""#define OPEN { NVTXBRIDGE_DEVICE_REGION("in a macro"); \
            {
        void f() { // NVTXBRIDGE_DEVICE_REGION("in a comment"); }
            NVTXBRIDGE_DEVICE_REGION("outer " "\"one\""); /* }
            */ g("}", '}', 1'000, R"x(})" })x", '"');
            if (x) { NVTXBRIDGE_DEVICE_REGION("then");
            } else { NVTXBRIDGE_DEVICE_REGION(
                "else");
            }
        }
        void h() {}""".split("\n")
    )
    assert scopes == [('outer "one"', 4, 10), ("then", 6, 7), ("else", 7, 9)]
    assert [scope.name for scope in region_scopes.around(scopes, 7)] == ['outer "one"', "else"]
    assert region_scopes.around(scopes, 11) == []


def test_the_launcher_asks_ncu_and_the_frameworks_for_lines(ncu):
    planned = cli("ncu", "--inside", "--kernel", "k", "--dry-run", "true").stdout
    assert "--set basic --section SourceCounters --import-source yes" in planned
    assert "NVTXBRIDGE_LINE_TABLES=1" in planned and "TRITON_DISABLE_LINE_INFO=0" in planned
    assert "basic" not in cli("ncu", "--inside", "--set", "full", "--dry-run", "true").stdout
    assert "LINE" not in cli("ncu", "--dry-run", "true").stdout
