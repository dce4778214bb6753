"""What the launchers hand to the profilers, and what they make of ncu's answers. ncu needs a GPU, so a script
stands in for it here; tests/gpu runs the real one."""

import itertools
import re
import shlex
import sys
from pathlib import Path

import pytest

from nvtxbridge.nsight.doctor import describe_gpu
from nvtxbridge.report import load
from support import DATA, QUICK, assert_one_line, cli, complaints, executable, run
from support.limits import MS, Gpu


def stand_in(name, body="true"):
    source = f'[ "$1" = --version ] && echo Version 2025.3.1 && exit\n{body}'
    return {f"NVTXBRIDGE_{name.upper()}": executable(f"tools/{name}", source)}


def command_for(line, env=None):
    name, *words = shlex.split(line)
    text = cli(name, "--dry-run", "-o", "out", *words, env=stand_in(name) | (env or {})).stdout
    command = " ".join(shlex.split(text.splitlines()[-1])[1:])
    command = re.sub(r" \S+/hide-variables --restore", "", command)
    return re.sub(r" --nvtx-include regex:.*?\$\]", "", command)  # the real ncu tests that one


OUTPUT = "--output=out.nsys-rep"
NSYS = f"--nvtx-domain-exclude=TSL {OUTPUT}"
NODES = "--cuda-graph-trace=node"
RENAME = "--nvtx --print-nvtx-rename kernel"
NCU = "--export out.ncu-rep"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("nsys true -o x --region y", f"profile --trace=cuda,nvtx {NODES} {NSYS} true -o x --region y"),
        ("nsys profile -t cuda,mpi --stats true -f true true", f"profile -t cuda,mpi,nvtx --stats true {NODES} {NSYS} --force-overwrite=true true"),
        ("nsys -tnvtx --novel=1 --sync true", f"profile -tnvtx --novel=1 {NSYS} true"),
        ("nsys --trace=none --novel 1 -f -- true --", f"profile --trace=nvtx --novel 1 {NSYS} --force-overwrite=true true --"),
        ("nsys -t nvtx --region a@b true", rf"profile -t nvtx {NSYS} --capture-range=nvtx --nvtx-capture=a\@b@nvtxbridge --capture-range-end=stop true"),
        ("nsys -t nvtx --domain default --region -r --capture-range-end=repeat true", f"profile -t nvtx --capture-range-end=repeat {NSYS} --capture-range=nvtx --nvtx-capture=-r true"),
        ("nsys -t nvtx --capture solve true", f"profile -t nvtx --capture-range=cudaProfilerApi {NSYS} --capture-range-end=stop true"),
        ("nsys -t nvtx --sync off true", f"profile -t nvtx {NSYS} true"),
        ("nsys --cuda-graph-trace graph true", f"profile --cuda-graph-trace graph --trace=cuda,nvtx {NSYS} true"),
        ("nsys -t nvtx -c none true", f"profile -t nvtx -c none {NSYS} true"),
        ("nsys -t nvtx --python-backtrace true x", f"profile -t nvtx --python-backtrace {NSYS} true x"),
        ("nsys -t nvtx --python-backtrace none -Y false true", f"profile -t nvtx --python-backtrace=none --start-later=false {NSYS} true"),
        (r"nsys -t nvtx --nvtx-domain-exclude 'a\,TSL,b' true", rf"profile -t nvtx --nvtx-domain-exclude a\,TSL,b,TSL {OUTPUT} true"),
        ("nsys -t nvtx --nvtx-domain-exclude=TSL true", f"profile -t nvtx {NSYS} true"),
        ("nsys -t nvtx --nvtx-domain-include=a true", f"profile -t nvtx --nvtx-domain-include=a {OUTPUT} true"),
        ("nsys -t nvtx --domain TSL true", f"profile -t nvtx {OUTPUT} true"),
        ("ncu -o x.ncu-repz true", f"{RENAME} --export x.ncu-repz true"),
        ("ncu -t nvtx true", f"{RENAME} {NCU} true"),
        ("ncu --set full --nvtx -c3 -f true", f"--print-nvtx-rename kernel --set full --nvtx -c3 {NCU} --force-overwrite true"),
        ("ncu --region 'a+b' true", rf"{RENAME} --nvtx-include nvtxbridge@a\+b/ {NCU} true"),
        ("ncu --kernel 'a/b, c@d [x]' --skip 0 --count 2 true", rf"{RENAME} --nvtx-include nvtxbridge@a\/b\, c\@d \[x\]] --launch-skip 0 --launch-count 2 {NCU} true"),
        ("ncu --domain=default --region r --kernel 'k<T*>' true", rf"{RENAME} --nvtx-include r/*/k<T\*>] {NCU} true"),
    ],
)  # fmt: skip
def test_the_profilers_arguments(line, expected):
    assert command_for(line) == expected


def test_a_command_file_counts_as_the_users_own_options():
    Path("options").write_bytes(
        b"# -t mpi\r\n-t osrt,cuda --cuda-graph-trace=graph\r\n--nvtx-domain-exclude a\r\n-c nvtx"
    )
    start = "profile --command-file options"
    end = f"--nvtx-domain-exclude=a,TSL {OUTPUT} --capture-range-end=stop true"
    assert command_for("nsys --command-file options true") == f"{start} --trace=osrt,cuda,nvtx {end}"
    assert command_for("nsys --command-file options -t mpi true") == f"{start} -t mpi,nvtx {end}"
    assert_one_line(cli("nsys", "--command-file=absent", "true", env=stand_in("nsys"), status=2), "absent: No such")


@pytest.mark.parametrize("written", ["x.ncu-repz", "x.ncu-repz.ncu-rep"], ids=["new ncu", "old ncu"])
def test_a_compressed_report_is_found(written):
    done = cli("ncu", "-o", "x.ncu-repz", "true", env=stand_in("ncu", f"cp {DATA}/cupy.ncu-rep {written}"))
    assert "no report" not in done.stderr and written in done.stderr


def test_a_dry_run_is_quoted_for_a_shell_and_writes_nothing():
    env = stand_in("nsys", 'shift 5; exec "$@"') | {"KOKKOS_TOOLS_LIBS": "my.so"}
    program = ["sh", "-c", 'for text in "$NVTXBRIDGE_INCLUDE" "$KOKKOS_TOOLS_LIBS" "$0"; do echo "$text"; done']
    text = cli("nsys", "--dry-run", "--include", "'a b;c", *program, "$(touch hacked)", env=env).stdout
    include, tools, argument = run("sh", "-c", text).stdout.splitlines()
    assert (include, argument) == ("'a b;c", "$(touch hacked)") and tools.endswith("libnvtxbridge.so;my.so")
    assert [path.name for path in Path().iterdir()] == ["tools"]


def test_ranks_get_reports_of_their_own():
    rank = {"OMPI_COMM_WORLD_RANK": 5, "OMPI_COMM_WORLD_SIZE": 8}
    assert "out.rank5.nsys-rep" in command_for("nsys --ranks '0, 4-6' true", rank)
    assert "=%q{OMPI_COMM_WORLD_RANK}.nsys-rep" in command_for("nsys -o %q{OMPI_COMM_WORLD_RANK} true", rank)
    for shared in ("SLURM_JOB_ID", "SLURM_PROCID"):
        assert f"=%q{{{shared}}}.rank5.nsys-rep" in command_for(f"nsys -o %q{{{shared}}} true", rank | {shared: 5})
    assert (
        cli("nsys", "--ranks=0", "sh", "-c", 'echo "[$KOKKOS_TOOLS_LIBS]"; exit 4', env=rank, status=4).stdout == "[]\n"
    )
    assert_one_line(cli("nsys", "--ranks=8", "true", env=rank, status=2), "none of this job's 8 ranks")


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["no-such-program"], 127, "no such program"),
        (["app.py"], 127, "try python app.py"),
        (["./app.py"], 126, "not executable"),
        ([], 2, "no program"),
        (["--novel", "1", "true"], 2, "put -- before the program"),
        (["-o", "/proc/none/out", "true"], 2, "cannot write in /proc/none"),
        (["-o", "old", "true"], 2, "old.nsys-rep exists"),
        (["-o", "%q{STEM}", "true"], 2, "old.nsys-rep exists"),
        (["-o", "series", "--capture-range-end=repeat", "true"], 2, "series.1.nsys-rep exists"),
        (["--every", "0", "true"], 2, "--every 0: expected a whole number"),
        (["--region", 'say "hi"', "true"], 2, 'cannot capture a range with "'),
        (["--ranks", "0", "true"], 2, "inside the job"),
        (["--region", "r", "-c", "nvtx", "true"], 2, "cannot go with"),
    ],
)
def test_bad_input_is_one_line(words, status, message):
    Path("app.py").touch(), Path("series.1.nsys-rep").touch(), Path("old.nsys-rep").write_text("kept")
    assert_one_line(cli("nsys", *words, env=stand_in("nsys") | {"STEM": "old"}, status=status), message)
    assert Path("old.nsys-rep").read_text() == "kept"


def test_the_first_profiled_rank_opens_the_gui(monkeypatch):
    from nvtxbridge.cli import main, results

    opened = []
    monkeypatch.setattr(results, "open_gui", lambda tool, report: opened.append(report.name))
    for rank in (1, 2):
        for name, value in (stand_in("nsys", f"touch out.rank{rank}.nsys-rep") | {"PMI_RANK": rank}).items():
            monkeypatch.setenv(name, str(value))
        assert main(["nsys", "--ranks=1-2", "--open", "-o", "out", "true"]) == 0
    assert opened == ["out.rank1.nsys-rep"]


def test_a_rank_does_not_take_anothers_report_for_its_own():
    env = stand_in("nsys", "touch out0.nsys-rep") | {"PMI_RANK": 1, "PMI_SIZE": 2}
    assert_one_line(cli("nsys", "-o", "out%q{PMI_RANK}", "true", env=env), "no report")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-c 3 --count 2", "--count sets ncu's --launch-count"),
        ("--skip 1 --launch-skip=2", "--skip sets ncu's --launch-skip"),
        ("--kernel k --nvtx-include a/", "cannot go with --nvtx-include"),
        ("--region r --nvtx-include=a/", "cannot go with --nvtx-include"),
        ("--kernel ''", "--kernel: the name is empty"),
        ("--region=", "--region: the name is empty"),
        ("--top 2 --kernel k", "--top chooses the launches itself"),
        ("--top 2", "run `nvtxbridge nsys PROGRAM` first"),
    ],
)
def test_a_choice_of_launches_that_makes_no_sense(line, message):
    assert message in cli("ncu", *shlex.split(line), "true", env=stand_in("ncu"), status=2).stderr


def test_a_missing_profiler_points_to_record(monkeypatch, capsys):
    from nvtxbridge.cli import main
    from nvtxbridge.nsight import discovery

    monkeypatch.setattr(discovery.Search, "installs", lambda search: iter(()))
    assert main(["ncu", "true"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "ncu was not found" in line and "nvtxbridge record" in line


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        ("ERR_NVGPUCTRPERM - The user does not have permission", "NVreg_RestrictProfilingToAdminUsers=0"),
        ("Profiling failed because a driver resource was unavailable.", "dcgmi profile --pause"),
        ("Cuda driver is not compatible with Nsight Compute.", "newer than the driver"),
        ("Failed to open/create lock file /tmp/nsight-compute-lock", "TMPDIR"),
        ("Failed to prepare kernel for profiling", "nvtxbridge doctor"),
    ],
)
def test_ncus_failures_are_explained(error, remedy):
    done = cli("ncu", "true", env=stand_in("ncu", f'echo "==ERROR== {error}" > "$2"; exit 9'), status=9)
    (line,) = complaints(done.stderr)
    assert remedy in line and error in done.stderr and done.stdout == ""


def test_a_filter_that_matched_nothing():
    assert_one_line(
        cli("ncu", "--kernel=k", "--skip=5", "true", env=stand_in("ncu"), status=1), 'no kernel "k"', "5 skipped"
    )


def test_the_real_ncu_accepts_the_arguments(ncu):
    words = ["-t", "nvtx", "--clock-control", "none", "--region=r", "--kernel", "a/b, c@d [x]", "--count=1", "true"]
    done = cli("ncu", *words, status=1)
    (line,) = complaints(done.stderr)
    assert "unrecognised option" not in done.stdout + done.stderr
    assert "no kernel" in line or "no NVIDIA driver" in line


@pytest.mark.parametrize(
    ("words", "found"),
    [
        (["--domain=default", "--kernel", "an older name ~abc123"], 3),
        (["--domain=default", "--kernel", "kernel ~abc124"], 0),
        (["--region", "ste", "--kernel", "scale"], 0),
        (["--region", "step", "--kernel", "sc..le"], 2),
        (["--kernel", "cale"], 0),
    ],
)
def test_the_real_ncu_picks_launches_by_the_filters(ncu, words, found):
    """ncu applies its filters to a report too, which needs no GPU."""
    given = shlex.split(cli("ncu", "--dry-run", *words, "true").stdout.splitlines()[-1])
    filters = [word for pair in itertools.pairwise(given) if pair[0] == "--nvtx-include" for word in pair]
    report = (DATA / "cupy.ncu-rep").read_bytes().replace(b"the user's own", b"kernel ~abc123")
    Path("a.ncu-rep").write_bytes(report)
    assert run(ncu, "--import", "a.ncu-rep", *filters).stdout.count("NVTX Push/Pop Stack") == found


def test_top_takes_a_steady_launch_of_each_costly_kernel_from_the_newest_run(ncu):
    Path("nvtxbridge-out").mkdir()
    Gpu().write("nvtxbridge-out/older.sqlite")
    export = Gpu()
    export.range("compile f", 0, 500, "compile")
    export.launch("_Z1bv", 100, 10)  # the next run may have this in its cache
    for step in range(8):
        start, slow = (1 + 4 * step) * MS * 10, 5 if step == 0 else 1
        export.range("step", start, start + 6 * MS * slow, "region")
        for place, (name, symbol, ns) in enumerate(
            [("cheap", "_Z1av", 10), ("first", "_Z1bv", 10), ("second", "_Z1bv", 2 * MS), ("third", "c.1", MS)]
        ):
            export.named(name, symbol, start + [1, 100, 200, 3 * MS][place], ns)
    export.write("nvtxbridge-out/newer.sqlite")
    warm_up = load("nvtxbridge-out/newer.sqlite").steady.steps.warm_up
    done = cli("ncu", "--dry-run", "--top", "2", "true")
    words = shlex.split(done.stdout.splitlines()[-1])
    given = dict(itertools.pairwise(words))
    assert given["--kernel-id"] == "::regex:^(_Z1bv|c.1)$:^(2|1)$" and "newer.sqlite" in done.stderr
    assert warm_up and given["--launch-skip-before-match"] == str(4 * warm_up)
    report = (DATA / "cupy.ncu-rep").read_bytes()
    Path("a.ncu-rep").write_bytes(report.replace(b"the user's own", b"compile Net.go"))
    excluded = ["--nvtx-exclude", given["--nvtx-exclude"].replace("^nvtxbridge$@", "")]
    listed = [run(ncu, "--import", "a.ncu-rep", *each).stdout.count("NVTX Push/Pop Stack") for each in ([], excluded)]
    assert listed[0] - listed[1] == 3
    assert "cannot go with -k" in cli("ncu", "--top", "1", "-k", "a", "true", status=2).stderr
    done = cli("ncu", "--top", "2", "--clock-control", "none", "true", status=1)
    assert "unrecognised option" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("Possible values are:\n\t0: H100\n\tcuda-visible: Select", "--gpu-metrics-devices=cuda-visible"),
        ("Some GPUs are not supported:\n\tH100 - Insufficient privilege, see ERR_NVGPUCTRPERM", "administrators only"),
    ],
)
def test_metrics_are_asked_for_only_where_nsys_can_sample_them(answer, expected):
    done = cli("nsys", "--dry-run", "--metrics", "true", env=stand_in("nsys", f"printf '{answer}'"))
    assert expected in done.stdout + done.stderr
    assert ("--gpu-metrics-frequency=5000" in done.stdout) == ("without --metrics" not in done.stderr)


def test_the_real_nsys_profiles_without_the_counters_if_it_must(nsys):
    if describe_gpu().get("gpu"):
        pytest.skip("this machine has a GPU")
    done = cli("nsys", *QUICK, "--metrics", "-o", "out", sys.executable, "-c", "import nvtxbridge as n; n.mark('m')")
    report = load("out.nsys-rep")
    assert report["m"].count == 1 and "profiling without --metrics: nsys finds no GPU" in done.stderr
