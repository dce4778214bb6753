import sys

import pytest

from support import PROGRAMS, counts, need_module, python, run, tree


@pytest.fixture(autouse=True)
def _numba():
    need_module("numba")


def test_an_unchanged_script_under_nsys(profiled):
    done, report = profiled(sys.executable, PROGRAMS / "numba_app.py")
    assert counts(report, "kernel") == {"outer": 3, "total": 1, "double": 2, "shift": 1}
    assert {"outer > compile outer > compile inner", "double > compile double", "compile shift"} <= set(tree(report))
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
    assert python(program).stdout == "[(0, 'after', 1), (0, 'compile <lambda>', 1)]\n"
