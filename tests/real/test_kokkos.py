"""Real Kokkos 3.4, 4.3 and 5.1, under a real nsys."""

import sqlite3
import sys
from collections import Counter

import pytest

from nvtxbridge import _native
from nvtxbridge.report import load
from support import (
    EXAMPLES,
    PROGRAMS,
    cli,
    complaints,
    counts,
    need_module,
    need_path,
    plain_nsys,
    python,
    row,
    run,
    script,
    stems,
    tree,
)

CIRCUIT = EXAMPLES / "pennylane_circuit.py"


@pytest.fixture(params=["3.4", "4.3", "5.1"])
def program(request):
    """A command, and how often some of its kernels run."""
    if request.param == "3.4":
        return [request.getfixturevalue("kokkos_34") / "heat"], {"heat::Diffuse": 20, "ignite": 1, "total_heat": 1}
    gates = {"Hadamard": 16, "RX": 80, "CNOT": 75, "IsingXX": 5}
    if request.param == "4.3":
        return [need_path("NVTXBRIDGE_TEST_PENNYLANE_039"), CIRCUIT], gates
    need_module("pennylane")
    return [sys.executable, CIRCUIT], gates


def test_one_range_per_kernel_and_the_same_stdout(program, nsys, plain_host):
    command, expected = program
    both = {name: _native.library_path() for name in ("KOKKOS_TOOLS_LIBS", "KOKKOS_PROFILE_LIBRARY")}
    # The program's stdout goes to a file, apart from nsys's own messages.
    options = ["-t", "nvtx", "-s", "none", "--cpuctxsw=none", "--export", "sqlite", "-o", "out"]
    plain_nsys(nsys, "profile", *options, "sh", "-c", '"$@" > stdout', "sh", *command, env=both)
    with open("stdout") as stdout:
        assert stdout.read() == run(*command).stdout

    query = """SELECT s.value FROM NVTX_EVENTS e JOIN StringIds s ON s.id = e.textId
               JOIN NVTX_EVENTS d ON d.eventType = 75 AND d.domainId = e.domainId AND d.text = 'nvtxbridge'
               JOIN NVTX_EVENTS c ON c.eventType = 33 AND c.category = e.category
               WHERE e.eventType = 59 AND c.text = 'kokkos for'"""
    ranges = Counter(name for (name,) in sqlite3.connect("out.sqlite").execute(query))
    # An independent count: what Kokkos tells a tool that merely prints.
    printing = dict.fromkeys(both, plain_host.folder / "libnext_tool.so")
    told = run("stdbuf", "-oL", *command, env=printing).stdout.splitlines()  # whole lines, between the program's
    labels = [line.removeprefix("next: for ") for line in told if line.startswith("next: for ")]
    assert ranges == Counter(_native.name_of(label.encode()).decode() for label in labels) and len(ranges) == len(
        set(labels)
    )
    kernels = counts(load("out.sqlite"), "for", "reduce")
    assert {word: [count for name, count in kernels.items() if word in name] for word in expected} == {
        word: [count] for word, count in expected.items()
    }
    assert max(map(len, kernels)) <= 80


def test_record_loads_the_bridge_and_keeps_the_users_tool(program, plain_host):
    command, expected = program
    done = cli("record", "-o", "out", *command, env={"KOKKOS_TOOLS_LIBS": plain_host.folder / "libnext_tool.so"})
    assert done.stdout.count("next: for ") == sum(counts(load("out"), "for").values())
    assert all(word in cli("report", "out", "--steps=all").stdout for word in expected) and "more with" in done.stderr


def test_every_event_of_kokkos_34(kokkos_34, profiled):
    done, report = profiled("--events", "all", kokkos_34 / "kokkos_events")
    found = tree(report)
    assert found["step > a/b, c@d [x]"] == found["step > physics::Axpy<Kokkos::View<double*> >/physics::TagForce"] == 3
    assert (found["throws"], found["output"], found["converged"], found["output > offsets"]) == (300, 1, 1, 1)
    assert row(report, "deep_copy a [Host] -> b [Host]").bytes == 800
    assert report.counters["memory Host"].max >= 1600 and "sum 5050" in done.stdout
    assert [entry.full_name for entry in report.rows if entry.kind == "reduce"] == ["run()::{lambda(int, double&)#2}"]


def test_tool_arguments_and_help_on_the_command_line(kokkos_34):
    env = {"KOKKOS_PROFILE_LIBRARY": _native.library_path()}
    run(kokkos_34 / "heat", "--kokkos-tools-args=--output=out --every 10 --names=raw", env=env)
    assert counts(load("out"))["N4heat7DiffuseE"] == 2
    assert "--include REGEX" in run(kokkos_34 / "heat", "--kokkos-tools-help", env=env, status=None).stdout


def test_after_env_the_bare_name_loads(kokkos_34):
    need_module("peclet")
    shell = f"""eval "$(nvtxbridge env --output new)"
        KOKKOS_TOOLS_LIBS=libnvtxbridge.so PYTHONPATH= KOKKOS_TOOLS_ARGS=--sync python {PROGRAMS}/peclet_app.py
        eval "$(nvtxbridge env --old-kokkos --output old)" && {kokkos_34}/heat"""
    run("sh", "-ec", shell)
    new = load("new")
    assert {"for", "scan", "reduce", "region", "copy", "fence"} <= {entry.kind for entry in new.rows} and new.metadata
    assert not [name for name in counts(new) if "Tool" in name] and counts(load("old"))["ignite"] == 1


GATE = """
    import nvtxbridge, pennylane as qml

    def gate():
        qml.QNode(lambda: [qml.Hadamard(0), qml.state()][1], qml.device("lightning.kokkos", wires=1))()
"""


def test_kokkos_shares_a_stack_with_pythons_regions(nsys):
    need_module("pennylane")
    program = f"""{GATE}
    nvtxbridge.install("kokkos")
    with nvtxbridge.region("first"):
        gate()
    nvtxbridge.uninstall()
    with nvtxbridge.region("muted"):
        gate()
    nvtxbridge.install("kokkos")
    with nvtxbridge.region("again"):
        gate()
    """
    plain_nsys(
        nsys, "profile", "-t", "nvtx", "-s", "none", "--cpuctxsw=none", "-o", "out", sys.executable, script(program)
    )
    gates = {path for path in stems(tree(load("out.nsys-rep"))) if "Hadamard" in path}
    assert gates == {f"{region} > applyNC1Functor<applyNCHadamard::lambda>" for region in ("first", "again")}


def test_installing_too_late_says_so():
    need_module("pennylane")
    done = python(f"{GATE}\n    gate()\n    print(nvtxbridge.install('kokkos'))")
    (line,) = complaints(done.stderr)
    assert done.stdout == "()\n" and "too late" in line and "nvtxbridge record" in line


def test_python_goes_on_after_kokkos_has_finalized_and_closed_the_library():
    program = f"""
        import _ctypes, ctypes, nvtxbridge
        nvtxbridge.install(output="out", sync=True)
        kokkos = ctypes.CDLL("{_native.library_path()}")
        kokkos.kokkosp_init_library(0, 0, 0, None)
        with nvtxbridge.region("python"):
            kokkos.kokkosp_push_profile_region(b"left open")
            kokkos.kokkosp_finalize_library()
            _ctypes.dlclose(kokkos._handle)
            nvtxbridge.mark("afterwards")
    """
    python(program)
    assert tree(load("out")) == {"python": 1, "python > left open": 1, "python > afterwards": 1}
