"""Lines inside a kernel. The reports are real runs on a GPU: ours, and the samples that come with Nsight Compute."""

import collections
import re
from pathlib import Path

import pytest

from nvtxbridge.nsight import toolkit
from nvtxbridge.report import load
from nvtxbridge.report.model.keys import Site
from nvtxbridge.report.symbols import inlining, region_scopes
from support import DATA, as_json, cli, executable, need_module
from support.device import (
    TWO_LOOPS,
    assert_passes_lie_in_their_kernel,
    assert_remainders,
    cuda_program,
    ncu_sample,
    nvcc,
    regions,
)


@pytest.fixture(autouse=True)
def _disassembler(monkeypatch):
    need_module("ncu_report")
    monkeypatch.setattr(toolkit, "find", lambda name: str(cuda_program(name)))
    monkeypatch.setenv("PATH", str(cuda_program("nvdisasm").parent), prepend=":")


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


def test_without_the_disassembler_or_the_counters_it_says_what_to_do(monkeypatch):
    monkeypatch.setattr(toolkit, "find", lambda name: None)
    assert "needs nvdisasm" in str(load(ncu_sample("sobelFloat"), by="line"))
    monkeypatch.setattr(toolkit, "find", lambda name: executable("broken", "echo too new; exit 1"))
    assert "failed: too new" in str(load(ncu_sample("sobelFloat"), by="line"))
    assert "nvtxbridge ncu --inside" in str(load(DATA / "cupy.ncu-rep", by="line"))


def test_without_line_tables_it_says_how_to_get_them(monkeypatch):
    import ncu_report

    monkeypatch.setattr(ncu_report.IAction, "source_info", lambda action, address: None)
    report = load(ncu_sample("sobelFloat"), by="line")
    assert report.kernel_lines == [] and "Compile it with -lineinfo" in str(report)


def test_inlined_code_counts_under_the_line_that_called_it():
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
    nvcc("-cubin", "-lineinfo", "--extended-lambda", "app.cu", "-o", "app.cubin")
    (chains,) = inlining.disassemble(Path("app.cubin").read_bytes()).values()
    assert {"helper.h", "sm_30_intrinsics.hpp"} <= {Path(chain[0].file).name for chain in chains.values()}
    chosen = {(Path(site.file).name, site.line) for site in map(inlining.users_line, chains.values())}
    assert {place for place in chosen if place[0] != "Kokkos_Launch.hpp"} == {("app.cu", 5)}


def test_a_kernel_that_lives_in_a_header_keeps_its_lines():
    chain = [
        Site(file, line, "") for line, file in enumerate(["/a/math.h", "/a/pair.h", "/a/pair.h", "/k/Kokkos_Cuda.hpp"])
    ]
    assert inlining.users_line(chain) == chain[1]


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
