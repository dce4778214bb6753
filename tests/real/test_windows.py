"""`--steps` of the launchers, on real programs without a GPU."""

import sys
from pathlib import Path

import pytest

from nvtxbridge.report import load
from support import CLI, QUICK, as_json, cli, complaints, counts, marked_lines, need_module, row, run, script, tree

TRAINING = """
    import sys, torch, nvtxbridge
    from torch import nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 8))
        def forward(self, x): return self.layers(x)  # site: forward

    torch.manual_seed(0)
    net, critic = Net(), nn.Linear(8, 1)
    optimizer, second = (torch.optim.SGD(each.parameters(), 0.01) for each in (net, critic))
    data = torch.utils.data.DataLoader(torch.randn(30, 8), num_workers=int("workers" in sys.argv))
    with nvtxbridge.region("fit"):
        for number, batch in enumerate(data, 1):
            nvtxbridge.mark("odd" if number % 2 else "even")
            loss = critic(net(batch)).square().mean()
            loss.backward()
            if "by hand" not in sys.argv:
                optimizer.step()
            if "gan" in sys.argv:
                second.step()
    print(loss.item())
"""


@pytest.fixture
def training():
    need_module("torch")
    return [sys.executable, script(TRAINING)]


@pytest.fixture(params=["record", "nsys"])
def launcher(request):
    if request.param == "nsys":
        request.getfixturevalue("nsys")
    return lambda name: ["record", "-o", name] if request.param == "record" else ["nsys", *QUICK, "-o", f"{name}/"]


def per_line(path, **options):
    rows = load(path, by="line", **options).rows
    return {(each.name, each.part["line"]): each.count for each in rows if each.count and each.kind != "sample"}


@pytest.mark.parametrize("variant", ["plain", "workers", "gan"])
def test_a_window_has_what_a_whole_profile_has_in_those_steps(launcher, training, variant):
    plain = run(*training, variant).stdout
    assert cli(*launcher("window"), "--steps", "11:15", *training, variant).stdout.startswith(plain.strip())
    cli(*launcher("whole"), *training, variant)
    assert per_line("window", steps="11:15") == per_line("whole", steps="11:15")
    assert per_line("window")["aten::linear", marked_lines("app.py")["forward"]] == 10
    report, steps = load("window"), as_json("window")["steps"]
    assert counts(report, "mark") == {"odd": 3, "even": 2} and not report.losses
    assert tree(report)["fit > Net > Net.layers > Net.layers.0 > AddmmBackward0"] == 5
    assert (steps["window"]["first"], steps["last"], steps["window"]["outside"]["job_steps"]) == (11, 15, 30)


@pytest.mark.parametrize("marker", ["Net", "Net.layers.2", "aten::mean"])
def test_a_module_or_an_operator_may_be_the_marker(training, marker):
    cli("record", "-o", "out", "--marker", marker, "--steps", "11:13", *training, "by hand")
    assert counts(load("out"), "mark") == {"odd": 2, "even": 1}
    assert (load("out").steady.steps.first, load("out").steady.steps.last) == (11, 13)


def test_an_earlier_run_of_the_same_program_gives_the_marker(launcher, kokkos_34):
    heat = [kokkos_34 / "heat", 4096, 50]
    (first,) = complaints(cli(*launcher("out"), "--steps", "20:24", *heat, status=None).stderr)
    assert "no marker is known" in first and "heat::Diffuse (50 times)" in first
    cli(*launcher("out"), *heat)
    done = cli(*launcher("out"), "--steps", "20:24", *heat)
    assert "These are steps 20 to 24 of heat::Diffuse" in " ".join(done.stderr.split())
    assert tree(load("out"))["solve > heat::Diffuse"] == 5
    other = cli(*launcher("out"), "--steps", "2:3", kokkos_34 / "kokkos_events", status=None)
    assert "no marker is known" in other.stderr


def test_a_job_that_ends_too_early_is_told_how_far_it_got(launcher, kokkos_34):
    command = ["--marker", "heat::Diffuse", kokkos_34 / "heat", 4096, 12]
    never = cli(*launcher("never"), "--steps", "20:24", *command, status=None)
    assert "step 20 never ended: there were only 12 steps of heat::Diffuse" in never.stderr and "heat:" in never.stdout
    partly = cli(*launcher("partly"), "--steps", "10:24", *command)
    assert "the window has only steps 10 to 12" in partly.stderr and row(load("partly"), "heat::Diffuse").count == 3
    assert "has only steps 10 to 12" in cli("report", "partly", "--steps", "2:3", status=2).stderr


@pytest.mark.parametrize("place", ["inside", "outside"])
def test_all_ranks_take_the_same_steps(launcher, mpirun, kokkos_app, place):
    job = [*mpirun, "--mca", "mpi_yield_when_idle", 1, "-n", 2]
    tool = [*CLI, *launcher("out"), "--marker", "step", "--steps", "6:12"]
    run(*((*job, *tool) if place == "inside" else (*tool, *job)), kokkos_app, timeout=300)
    report = load("out", by="rank")
    assert {each.part["rank"]: each.count for each in report.rows if each.name == "step"} == {0: 7, 1: 7}
    assert (report.steady.steps.first, report.steady.steps.last, report.steady.steps.processes) == (6, 12, 2)
    if "nsys" in tool:
        assert [finding.rank for finding in load("out").findings if finding.code == "straggler"] == [1]


def test_a_second_program_of_a_script_is_not_held_up(nsys, kokkos_34):
    twice = ["sh", "-c", f"{kokkos_34}/heat && {kokkos_34}/heat"]
    done = cli("nsys", *QUICK, "--marker", "heat::Diffuse", "--steps", "5:6", "-o", "out", *twice, timeout=50)
    assert done.stdout.count("heat:") == 2 and row(load("out"), "heat::Diffuse").count == 2


def test_a_later_report_tells_that_the_window_was_missed(kokkos_34):
    cli("record", "-o", "out", "--marker", "heat::Diffuse", "--steps", "90:99", kokkos_34 / "heat")
    assert "there were only 20 steps of heat::Diffuse" in load("out").losses[0]


def test_repeats_each_have_their_window(launcher, kokkos_34):
    cli(*launcher("out"), "--repeat", 2, "--marker", "heat::Diffuse", "--steps", "5:7", kokkos_34 / "heat")
    assert [row(each, "heat::Diffuse").count for each in load("out").repeats] == [3, 3]


def test_a_report_without_its_count_of_steps_keeps_its_figures(launcher, kokkos_34):
    cli(*launcher("out"), "--marker", "heat::Diffuse", "--steps", "5:9", kokkos_34 / "heat")
    (count,) = Path("out").glob("*.nvtxsteps")
    count.write_bytes(count.read_bytes()[:100])
    assert row(load("out"), "heat::Diffuse").count == 5 and not load("out").steady.steps.outside


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["record", "--steps", "5"], "--steps takes A:B"),
        (["record", "--steps", "3:4", "--capture", "solve"], "cannot go with --capture"),
        (["nsys", "--steps", "3:4", "--region", "solve"], "cannot go with --region"),
        (["nsys", "--steps", "3:4", "--delay=3"], "cannot go with --delay"),
        (["nsys", "--on-demand", "--steps", "3:4"], "give the steps to `nvtxbridge capture`"),
        (["nsys", "--on-demand", "-o", "out.%p"], "without macros"),
        (["ncu", "--steps", "3:4", "--top", "2"], "cannot go with"),
    ],
)
def test_options_that_contradict_each_other_stop_the_launch(nsys, ncu, words, cause):
    assert cause in cli(*words, "touch", "ran", status=2).stderr and not Path("ran").exists()
