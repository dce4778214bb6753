"""Native call sites, from a host that knows its own lines."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from nvtxbridge.report import load
from support import DATA, ROOT, as_json, by_line, cli, marked_lines, need_program, run
from support.native import Host, Nvtx, probe_environment

LINES = marked_lines(ROOT / "tests/native/launcher.c")


def three_lines(times=1):
    return {LINES["every step"]: 100 * times, LINES["even steps"]: 50 * times, LINES["tenth steps"]: 10 * times}


def launch(host, *arguments, program="launcher", **env):
    command = [*host.runner, host.folder / program, host.library, *arguments]
    return run(*command, env={"NVTXBRIDGE_OUTPUT": "out", "TSAN_OPTIONS": "die_after_fork=0", **env})


@pytest.mark.parametrize(("scenario", "times"), [("lines", 1), ("threads", 4), ("fork", 2)])
def test_one_label_from_three_lines(host, scenario, times):
    launch(host, scenario)
    assert by_line("out", "same") == three_lines(times)
    found = load("out")["same"]
    assert (found.count, found.site_count, found.site.function) == (160 * times, 3, "three_lines")
    assert Path(found.site.file).name == "launcher.c"


def test_a_frame_whose_size_changes(host):
    launch(host, "arrays")
    assert by_line("out", "same") == {LINES["below an array"]: 50}


@pytest.mark.parametrize("flavour", ["gcc", "clang", "aarch64"])
def test_a_fibers_stack_is_not_read(flavour):
    launch(Host(flavour), "fiber")
    assert by_line("out", "same") == three_lines() | {None: 160}
    assert any("fiber" in note for note in load("out").notes)


def test_a_library_that_is_replaced_at_the_same_address(host):
    first, second = (host.folder / f"libplugin{version}.so" for version in (1, 2))
    addresses = launch(host, "plugins", first, second, second, first, second).stdout.split()
    lines = marked_lines(ROOT / "tests/native/plugin.c")
    assert by_line("out", "plugin") == {lines["version 1"]: 2, lines["version 2"]: 3}
    assert host.flavour != "gcc" or len(set(addresses)) == 1


def test_without_sites(plain_host):
    launch(plain_host, "lines", NVTXBRIDGE_SITES="off")
    assert by_line("out", "same") == {None: 160}


def test_every_counts_a_names_launches_over_all_its_sites(plain_host):
    launch(plain_host, "lines", NVTXBRIDGE_EVERY=32)
    assert sum(by_line("out", "same").values()) == 160 // 32


PEAK = "import resource as r, subprocess, sys; subprocess.run(sys.argv[1:]); print(r.getrusage(-1).ru_maxrss)"


def test_a_million_sites_reach_the_limit_with_flat_memory(plain_host):
    def peak_kb(depth):
        env = {"NVTXBRIDGE_OUTPUT": f"out{depth}", "NVTXBRIDGE_LIMIT": "64K"}
        command = [*plain_host.command("launcher"), "branches", depth]
        return int(run(sys.executable, "-S", "-c", PEAK, *command, env=env).stdout)

    assert peak_kb(20) < peak_kb(15) + 8 * 1024
    report = load("out20")
    assert report["leaf"].count == 2**20 and not report.losses
    assert any("table of call sites is full (16384)" in note for note in report.notes)


@pytest.fixture
def copied(plain_host):
    """A copy of the host, which a test may change."""
    return [Path(shutil.copy(plain_host.folder / "launcher", "app")).absolute(), plain_host.library, "lines"]


@pytest.mark.parametrize(
    ("option", "function", "advice"), [("--strip-debug", "parallel_for", "with -g"), ("--strip-all", "", "is stripped")]
)
def test_a_binary_without_lines(copied, option, function, advice):
    run(need_program("strip"), option, copied[0])
    run(*copied, env={"NVTXBRIDGE_OUTPUT": "out"})
    report = load("out")
    file, line, found = report["same"].site
    assert (file, line, found.partition(".")[0]) == (str(copied[0]), 0, function)
    assert any(advice in note for note in report.notes)


def test_a_binary_that_has_changed_gives_no_line(plain_host, copied):
    run(*copied, env={"NVTXBRIDGE_OUTPUT": "out"})
    shutil.copy(plain_host.folder / "driver", copied[0])
    assert by_line("out", "same") == {0: 160} and "has changed since the run" in " ".join(str(load("out")).split())


def test_lines_outlive_the_binary_and_travel_with_the_profile(copied, nsys):
    cli("record", "-o", "here/recorded", *copied)
    cli("nsys", "-s", "none", "--cpuctxsw=none", "-o", "here/out", *copied)
    copied[0].unlink()
    shutil.move("here", "laptop")
    assert by_line("laptop/recorded", "same") == by_line("laptop/out.nsys-rep", "same") == three_lines()


def test_each_format_has_the_site(plain_host):
    launch(plain_host, "lines")
    busiest = f"launcher.c:{LINES['every step']}"
    assert "launcher.c:" in (table := cli("report", "out").stdout) and " +2" in table and "--by line" in table
    assert [
        line.split()[2]
        for line in cli("report", "out", "--by=line", "--steps=all").stdout.splitlines()
        if busiest in line
    ] == ["100"]
    rows = as_json("out", "--by", "line", "--filter", "same")["ranges"]
    assert {(entry["line"], entry["function"]) for entry in rows} == {(line, "three_lines") for line in three_lines()}
    events = json.loads(cli("report", "out", "--format=trace").stdout)["traceEvents"]
    assert sum(event["name"] == "same" and event["args"]["line"] == LINES["even steps"] for event in events) == 50
    assert "line" not in as_json("out")["ranges"][0]


def test_a_recording_of_version_1_has_no_sites():
    assert {entry.part["line"] for entry in load(DATA / "version1.nvtxrec", by="line").rows} == {None}


def test_ncu_gets_a_region_around_the_launches_of_one_line(copied, ncu):
    place = f"launcher.c:{LINES['even steps']}"
    cli("record", *copied)
    # The dry run's first lines set the variables.
    *variables, command = cli("ncu", "--dry-run", "--kernel", place, *copied).stdout.splitlines()
    assert f"nvtxbridge@{place}/" in command
    log = Path("nvtx.log").absolute()
    run("sh", "-c", "\n".join([*variables, '"$@"']), "sh", *copied, env=probe_environment(log))
    paths = Nvtx(log).paths
    assert (paths.count(f"{place} > same"), paths.count("same")) == (50, 110)
