import sys
from unittest.mock import ANY

import pytest

from nvtxbridge.report import load
from support import PROGRAMS, cli, counts, need_module, python, row, run, script, tree


@pytest.fixture(autouse=True)
def _numba():
    need_module("numba")


def test_an_unchanged_script_under_nsys(profiled):
    done, report = profiled(sys.executable, PROGRAMS / "numba_app.py")
    assert counts(report, "kernel") == {"outer": 3, "total": 1, "double": 2, "shift": 1}
    assert {path: count for path, count in tree(report).items() if "compile" in path} == {
        "outer > compile outer(int64)": 1,
        "outer > compile outer(int64) > compile inner(int64)": 1,
        "total > compile total(array(float64, 1d, C))": 1,
        "double > compile double(float64)": 1,
        "compile shift(array(float64, 1d, A), array(float64, 1d, A))": 1,
        "compile shift loops": ANY,
    }
    assert run(sys.executable, PROGRAMS / "numba_app.py").stdout in done.stdout


def test_earlier_functions_pickling_and_uninstall():
    program = """
        import gc, pickle, weakref
        import numba, nvtxbridge

        early = numba.njit(lambda x: x + 1)
        early(1)
        nvtxbridge.install("numba", events="kernel")
        with nvtxbridge.profile() as run:
            assert early(1) == pickle.loads(pickle.dumps(early))(1) == 2
            never_compiled = numba.njit(lambda: 0)
            try:
                never_compiled(1)
            except TypeError:
                pass
            dead = weakref.ref(never_compiled)
            del never_compiled
            gc.collect()
            nvtxbridge.uninstall()
            early(1)
        print([(row.name, row.count) for row in run.report.rows], dead())
    """
    assert python(program).stdout == "[('<lambda>', 3)] None\n"


def test_uninstall_during_a_compilation_closes_its_range():
    program = """
        import numba, nvtxbridge

        def hook():
            pass

        @numba.extending.overload(hook)
        def while_compiling():
            nvtxbridge.uninstall()
            return lambda: None

        compiled = numba.njit(lambda: hook())
        nvtxbridge.install("numba")
        with nvtxbridge.profile() as run:
            compiled.compile(())
            nvtxbridge.mark("after")
        print(sorted((depth, node.key.name, node.count) for depth, node in run.report.walk()))
    """
    assert python(program).stdout == "[(0, 'after', 1), (0, 'compile <lambda>()', 1)]\n"


def test_namesakes_get_their_modules_whichever_runs_first_and_a_cached_load_is_compilation():
    module = """
        import numba, numpy

        @numba.njit(cache=True)
        def work(count):
            return numpy.sort(numpy.arange(count)).sum()
    """
    script(module, "a.py"), script(module.replace("numpy.sort(numpy.arange(count)).sum()", "count"), "b.py")
    app = script("""
        import sys, numba, a, b
        from a import work

        @numba.njit(cache=True)
        def alone():
            pass

        for module in sys.argv[1:]:
            globals()[module].work(3)
        alone()
    """)
    for folder, order in (("cold", "aab"), ("cached", "baa"), ("one", "b")):
        cli("record", "-o", folder, sys.executable, app, *order)
        report = load(folder)
        calls = {f"{module}.work": order.count(module) for module in order}
        compilations = {f"{name} > compile {name}(int64)": 1 for name in calls}
        assert tree(report) == {**calls, **compilations, "alone": 1, "alone > compile alone()": 1}
        first = row(report, f"{order[0]}.work")
        assert first.self_ns < first.total_ns / 2


def test_a_namesake_that_is_imported_later_or_is_local_gets_its_own_row():
    module = """
        import numba
        work = numba.njit(lambda: 0)
    """
    script(module, "a.py"), script(module, "b.py")
    program = """
        import a, nvtxbridge

        nvtxbridge.install("numba", events="kernel")
        with nvtxbridge.profile() as run:
            a.work()
            import b
            b.work(), b.work(), a.work(), a.work()
        print(sorted((row.name, row.count) for row in run.report.rows))
    """
    assert python(program).stdout == "[('<lambda>', 3), ('b.<lambda>', 2)]\n"
