"""Call sites in real frameworks, recorded and under a real nsys."""

import sys
from pathlib import Path

import pytest

from nvtxbridge.report import load
from support import EXAMPLES, by_line, cli, marked_lines, need_module, need_program, python, run, script
from support.sites import SOURCE, assert_three_lambdas


@pytest.fixture(params=["record", "nsys"])
def launched(request):
    """Runs a command under a launcher, and returns where the profile is."""

    def launch(*command, **options):
        if request.param == "record":
            cli("record", "-o", "out", *command, **options)
            return "out"
        request.getfixturevalue("nsys")
        cli("nsys", "-s", "none", "--cpuctxsw=none", "-o", "out", *command, **options)
        return "out.nsys-rep"

    return launch


def compile_kokkos(*options):
    compiler = [need_program("g++"), "-std=c++14", "-g", "-I/usr/include/trilinos"]
    run(*compiler, SOURCE, *options, "-ltrilinos_kokkoscore")


@pytest.mark.parametrize("flags", ["-O0 -no-pie", "-O2 -fomit-frame-pointer -fPIE -pie"])
def test_kokkos(kokkos_34, launched, flags):
    compile_kokkos(*flags.split(), "-o", "app")
    assert_three_lambdas(launched("--events", "all", "./app"))


@pytest.mark.parametrize("has_lines", [True, False])
def test_a_kokkos_library_that_python_calls(kokkos_34, has_lines):
    compile_kokkos("-O2", "-shared", "-fPIC", *["-g0"] * (not has_lines), "-o", "libsolver.so")
    app = script("""
        import ctypes, nvtxbridge
        with nvtxbridge.region("python"):
            ctypes.CDLL("./libsolver.so").main(0, None)  # site: call
    """)
    cli("record", "-o", "out", "--events", "all", sys.executable, app)
    if has_lines:
        assert_three_lambdas("out")
    else:
        assert by_line("out", "sweep") == {marked_lines(app)["call"]: 17} and not load("out").notes


def test_pennylanes_kernels_have_the_lines_of_its_cpp():
    need_module("pennylane")
    cli("record", "-o", "out", sys.executable, EXAMPLES / "pennylane_circuit.py")
    (gate,) = (entry for entry in load("out").rows if "Hadamard" in entry.name)
    assert Path(gate.site.file).name == "BasicGateFunctors.hpp" and gate.site.line > 0


def test_numba(launched):
    need_module("numba")
    app = script("""
        import numba

        @numba.njit
        def work(value):
            return value + 1

        def main():
            for step in range(6):
                work(1)  # site: always
                if step % 2:
                    work(2)  # site: odd

        main()
    """)
    lines, profile = marked_lines(app), launched(sys.executable, app)
    rows = [entry for entry in load(profile, by="line").rows if entry.name == "work"]
    assert {(*entry.site, entry.count) for entry in rows} == {
        (str(app), lines["always"], "main", 6),
        (str(app), lines["odd"], "main", 3),
    }


def test_pytorchs_backward_has_the_line_of_its_forward(launched):
    need_module("torch")
    app = script("""
        import torch

        x = torch.ones(4, requires_grad=True)
        for step in range(3):
            y = x * x  # site: first
            z = torch.nn.functional.gelu(y) * y  # site: second
            z.sum().backward()
    """)
    lines, profile = marked_lines(app), launched(sys.executable, app)
    assert by_line(profile, "aten::mul") == by_line(profile, "MulBackward0") == {lines["first"]: 3, lines["second"]: 3}
    assert by_line(profile, "GeluBackward0") == {lines["second"]: 3}


def test_pytorchs_sums_on_a_thread_without_the_users_frames_have_the_forwards_line(launched):
    """As on a GPU, where PyTorch's own thread adds the gradients up."""
    need_module("torch")
    app = script("""
        import threading, torch

        class Twice(torch.autograd.Function):
            forward = staticmethod(lambda context, x: x + x)
            backward = staticmethod(lambda context, gradient: gradient + gradient)

        x = torch.ones(4, requires_grad=True).sin()
        loss = (Twice.apply(x) * x).sum()  # site: forward
        thread = threading.Thread(target=loss.backward)
        thread.start(), thread.join()
    """)
    assert by_line(launched(sys.executable, app), "aten::add_") == {marked_lines(app)["forward"]: 1}


def test_a_python_line_is_the_focus_of_ncu():
    need_module("numba")
    source = """
        import numba
        work = numba.njit(lambda: 1)
        work()
        work(), work()  # site: focus
    """
    place = f"app.py:{marked_lines(script(source))['focus']}"
    cli("record", "-o", "out", sys.executable, "app.py", env={"NVTXBRIDGE_FOCUS": place})
    (region,) = (node for _, node in load("out").walk() if node.key.name == place)
    assert [node.count for node in (region, *region.children.values())] == [2, 2]


def test_installed_code_is_skipped_unless_there_is_no_other():
    Path("lib/site-packages").mkdir(parents=True)
    library = script(
        """
        import nvtxbridge

        def solve():
            with nvtxbridge.region("solve"):  # site: library
                pass

        if __name__ == "__main__":
            solve()
        """,
        "lib/site-packages/solver.py",
    )
    app = script("import solver\nsolver.solve()  # site: user\n")
    env = {"PYTHONPATH": library.parent}
    cli("record", "-o", "user", sys.executable, app, env=env)
    cli("record", "-o", "installed", sys.executable, "-m", "solver", env=env)
    assert load("user")["solve"].site == (str(app), 2, "<module>")
    assert load("installed")["solve"].site == (str(library), marked_lines(library)["library"], "solve")


def test_a_million_generated_lines_keep_memory_flat_and_no_frame_alive():
    done = python("""
        import resource, weakref, nvtxbridge

        nvtxbridge.install(output="out", limit="64K", events="region")  # a sample would take one of the sites
        region, peaks = nvtxbridge.region("generated"), []
        code = compile("with region: pass\\n" * 1000, "", "exec")
        for block in range(1000):
            code = code.replace(co_filename=f"generated{block}.py")
            exec(code)
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        alive = weakref.ref(code)
        del code
        print(peaks[-1] - peaks[50], alive())
    """)
    growth_kb, alive = done.stdout.split()
    report = load("out")
    assert int(growth_kb) < 1024 and alive == "None"
    assert (report["generated"].count, report["generated"].site_count) == (10**6, 16384)
    assert any("table of call sites is full" in note for note in report.notes)


def test_a_notebook_cell():
    need_module("IPython")
    done = python("""
        from IPython.core.interactiveshell import InteractiveShell

        shell = InteractiveShell.instance()
        shell.run_cell("import nvtxbridge as n\\nwith n.profile() as run:\\n    with n.region('r'): pass", True)
        print(*shell.user_ns["run"].report["r"].site)
    """)
    file, line, _ = done.stdout.split()
    assert "ipython-input" in file and line == "3"
