"""The line that an author would open: past the program's own wrappers."""

import sys
from pathlib import Path

import pytest

from nvtxbridge.report import load
from support import PROGRAMS, as_json, by_line, cli, marked_lines, need_module, need_program, run, script

SOURCE, HEADER = PROGRAMS / "wrapped_launches.cpp", PROGRAMS / "own_wrappers.h"
LINES, WRAPPERS = marked_lines(SOURCE), marked_lines(HEADER)
WRAPPED = ("flux", "scale", "edges", "norm", "fluxes", "update", "checks")


def build(source, *flags, compiler="g++", to="app"):
    options = ["-std=c++14", "-g", "-I/usr/include/trilinos", f"-I{PROGRAMS}", *flags]
    run(need_program(compiler), *options, source, "-o", to, "-ltrilinos_kokkoscore")
    return Path(to).absolute()


def places(report, names):
    return {name: (Path(report[name].site.file).name, report[name].site.line) for name in names}


def assert_wrapped_lines(report):
    assert places(report, WRAPPED) == {name: (SOURCE.name, LINES[name]) for name in WRAPPED}
    kept = {"left 3": "numbered", "top 0": "numbered", "smooth 0": "smooth", "smooth 4": "smooth"}
    assert places(report, kept) == {name: (SOURCE.name, LINES[mark]) for name, mark in kept.items()}


@pytest.fixture(scope="module")
def app(kokkos_34, tmp_path_factory):
    return build(SOURCE, "-O2", to=tmp_path_factory.mktemp("wrapped") / "app")


@pytest.fixture
def recorded(app):
    cli("record", "-o", "out", app)
    return "out"


class TestKokkos:
    def test_kernels_and_regions_have_the_lines_of_the_wrappers_callers(self, recorded):
        assert_wrapped_lines(load(recorded))

    def test_under_nsys(self, app, nsys):
        cli("nsys", "-s", "none", "--cpuctxsw=none", "-o", "out", app)
        assert_wrapped_lines(load("out.nsys-rep"))

    @pytest.mark.parametrize(("compiler", "level"), [("g++", "-O0"), ("clang++", "-O2")])
    def test_other_builds_and_their_saved_lines(self, kokkos_34, compiler, level):
        cli("record", "-o", "out", built := build(SOURCE, level, compiler=compiler))
        built.unlink()
        assert_wrapped_lines(load("out"))

    def test_the_json_has_the_callers(self, recorded):
        rows = as_json(recorded, "--by", "line")["ranges"]
        (first,) = (row for row in rows if row["function"] == "Solver::flux<0>")
        assert [(at["file"], at["line"]) for at in first["callers"]] == [
            (str(SOURCE), LINES["first flux"]),
            (str(SOURCE), LINES["step"]),
        ]
        assert [(at["file"], at["line"]) for at in first["through"]] == [(str(HEADER), WRAPPERS["par_for"])]

    def test_skip_frames_replaces_what_is_recognised(self, recorded):
        assert places(load(recorded, skip_frames=""), ["flux", "update"]) == {
            "flux": (HEADER.name, WRAPPERS["par_for"]),
            "update": (HEADER.name, WRAPPERS["push_region"]),
        }
        rows = as_json(recorded, "--by", "line", "--skip-frames", r"own_wrappers\.h|^Solver::")["ranges"]
        assert {row["line"] for row in rows if row["name"] == "flux"} == {LINES["first flux"] + n for n in range(3)}
        assert places(load(recorded, skip_frames="."), ["flux"]) == {"flux": (HEADER.name, WRAPPERS["par_for"])}
        assert "regular expression" in cli("report", recorded, "--skip-frames", "(", status=2).stderr

    def test_a_templates_instances_get_rows_in_the_table_and_a_list_in_the_json(self, recorded):
        (flux,) = (row for row in as_json(recorded)["ranges"] if row["name"] == "flux")
        by_cost = [each["name"] for each in sorted(flux["instances"], key=lambda each: -each["step_ns"])]
        assert sorted(by_cost) == ["flux {flux<0>}", "flux {flux<1>}", "flux {flux<2>}"]
        for options in ([], ["--filter", "^flux$"], ["--format", "tree"]):
            assert sorted(by_cost, key=cli("report", recorded, *options).stdout.index) == by_cost
        assert [(each["count"], each["line"]) for each in flux["instances"]] == [(12, LINES["flux"])] * 3
        assert [row["name"] for row in as_json(recorded, "--filter", "flux<1>")["ranges"]] == ["flux"]
        assert '"flux"' in cli("report", recorded, "--filter", "flux<1>", "--format", "csv").stdout
        for field in ("total_ns", "step_ns"):
            assert sum(each[field] for each in flux["instances"]) == pytest.approx(flux[field])

    @pytest.mark.parametrize(
        ("choice", "region", "inside"),
        [
            (f"{SOURCE.name}:{LINES['edges']}", f"{SOURCE.name}:{LINES['edges']}", "edges"),
            ("flux {flux<1>}", "flux<1>", "flux"),
            ("flux<1>", "flux<1>", "flux"),
        ],
    )
    def test_ncu_focuses_through_the_wrapper(self, app, recorded, ncu, choice, region, inside):
        words = cli("ncu", "--dry-run", "-o", "out/study", "--kernel", choice, app).stdout.replace("'", "").split()
        cli(
            "record", "-o", "focused", app, env=dict(w.split("=", 1) for w in words if w.startswith("NVTXBRIDGE_FOCUS"))
        )
        (node,) = (node for _, node in load("focused").walk() if node.key.name == region)
        assert {key.name: child.count for key, child in node.children.items()} == {inside: 12}
        assert any(word.startswith(f"nvtxbridge@{region}/") for word in words)

    def test_a_solver_that_takes_a_lambda_keeps_its_kernels_and_a_missing_pop_is_found(self, kokkos_34):
        source = script(
            """
            #include "own_wrappers.h"
            template <class Apply> void solve(Apply apply) {
                apply();
                Kokkos::parallel_for("axpy", 1, [](int) {}); // site: axpy
                Kokkos::parallel_for("dot", 1, [](int) {}); // site: dot
            }
            void sound(const char *name) { push_region(name); pop_region(); Kokkos::fence(); }
            inline __attribute__((always_inline)) void other() { push_region("other"); pop_region(); Kokkos::fence(); }
            int main(int argc, char **argv) {
                Kokkos::ScopeGuard kokkos(argc, argv);
                solve([] { par_for("apply", 1, [](int) {}); }); // site: apply
                push_region("outer"); sound("sound"); other();
            }
            """,
            "solver.cpp",
        )
        cli("record", "-o", "out", build(source, "-O1"))
        report, lines = load("out"), marked_lines(source)
        assert {name: report[name].site.line for name in lines} == lines
        (note,) = (note for note in report.notes if "popRegion" in note)
        assert 'the region "outer" (solver.cpp:13) is not closed' in note

    def test_own_kernels_keep_their_lines_and_all_lines_of_a_wrapper_give_way(self, kokkos_34):
        source = script(
            """
            #include "own_wrappers.h"
            template <class F> void integrate(F f) {
                par_for("integrate", 1, [=](int i) { f(i); }); // site: integrate
            }
            void halo(const std::string &field) {
                Kokkos::parallel_for("halo_" + field, 1, [](int) {}); // site: halo_u
            }
            template <int D> struct Flux {
                void operator()(int) const {}
                void run() { Kokkos::parallel_for(1, *this); } // site: Flux<1>
            };
            template <class Body> void by_size(const std::string &name, int n, Body body) {
                Kokkos::View<int *> scratch("scratch", n);
                Kokkos::Profiling::pushRegion("in " + name);
                if (n < 4)
                    Kokkos::parallel_for(name, Kokkos::RangePolicy<Kokkos::Serial>(0, n), body);
                else
                    Kokkos::parallel_for(name, n, body);
                Kokkos::Profiling::popRegion();
            }
            int main(int argc, char **argv) {
                Kokkos::ScopeGuard kokkos(argc, argv);
                integrate([](int i) { return i; });
                halo("u");
                halo("v");
                halo("w");
                Flux<0>().run();
                Flux<1>().run();
                Flux<2>().run();
                for (int n = argc; n < 9; n += 4)
                    by_size("levels", n, [](int) {}); // site: levels
            }
            """,
            "own.cpp",
        )
        cli("record", "-o", "out", build(source, "-O0"))
        report, lines = load("out"), marked_lines(source)
        lines["in levels"] = lines["levels"]
        assert {name: (report[name].site.line, report[name].site_count) for name in lines} == {
            name: (line, 1) for name, line in lines.items()
        }


def test_a_line_that_calls_different_modules_is_no_wrapper():
    need_module("torch")
    app = script("""
        import torch
        from torch import nn

        class Unit(nn.Sequential):
            def forward(self, x):
                return self[0](x)  # site: unit

        a, b, c = (Unit(activation()) for activation in (nn.ReLU, nn.Tanh, nn.GELU))
        a(torch.ones(1))
        b(torch.ones(1))
        c(torch.ones(1))
    """)
    cli("record", "-o", "out", sys.executable, app)
    assert by_line("out", "aten::tanh") == {marked_lines(app)["unit"]: 1}


def test_a_python_wrapper_and_a_context_manager():
    app = script("""
        import contextlib, nvtxbridge

        @contextlib.contextmanager
        def timed(name):
            with nvtxbridge.region(name):
                yield

        def stage(name):
            with timed(name):
                pass

        def numbered(stem):
            for index in range(5):
                with nvtxbridge.region(f"{stem} {index}"):  # site: a 3
                    pass

        stage("read")  # site: read
        stage("solve")  # site: solve
        stage("write")  # site: write
        with timed("close"):  # site: close
            numbered("a")
            numbered("b")
            numbered("c")
    """)
    cli("record", "-o", "out", sys.executable, app)
    report, lines = load("out"), marked_lines(app)
    assert {name: report[name].site.line for name in lines} == lines
    assert [site.function for site in report["solve"].site.context.through] == ["timed", "stage"]
    assert load("out", skip_frames="timed")["solve"].site.function == "stage"


def test_a_python_wrappers_caller_is_the_focus_of_ncu():
    need_module("numba")
    app = script("""
        import numba
        def launch(kernel):
            kernel()
        work = numba.njit(lambda: 1)
        launch(work)
        launch(work), launch(work)  # site: focus
    """)
    place = f"app.py:{marked_lines(app)['focus']}"
    cli("record", "-o", "out", sys.executable, app, env={"NVTXBRIDGE_FOCUS": place})
    assert load("out")[place].count == 2


def test_a_decorator_that_names_regions_after_methods_is_a_wrapper():
    app = script("""
        import nvtxbridge

        def profiled(method):
            def call(self):
                with nvtxbridge.region(method.__qualname__):
                    method(self)
            return call

        class Solver:
            @profiled
            def read(self): pass
            @profiled
            def step(self): pass
            @profiled
            def write(self): pass

        Solver().read()  # site: Solver.read
        Solver().step()  # site: Solver.step
        Solver().write()  # site: Solver.write
    """)
    cli("record", "-o", "out", sys.executable, app)
    assert {row.name: row.site.line for row in load("out").rows} == marked_lines(app)
