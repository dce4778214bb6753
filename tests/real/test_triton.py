"""Triton's own hooks and launcher, around a stand-in for the part that it compiles. tests/gpu launches for real."""

import pytest

from support import complaints, need_module, python, script
from support.driver import stand_in_driver

PRELUDE = """
    import contextlib, sys
    sys.modules["torch"] = None  # as where it is not installed
    import nvtxbridge
    from triton.backends.nvidia.driver import CudaLauncher
    from triton import knobs
    from triton.compiler.compiler import LazyDict

    def launch(name, fails=False, stream=0, **known):
        def compiled_launcher(*arguments):
            knobs.runtime.launch_enter_hook(metadata := LazyDict({"name": name, "stream": stream, **known}))
            if fails:
                raise ValueError
            knobs.runtime.launch_exit_hook(metadata)

        launcher = object.__new__(CudaLauncher)
        vars(launcher).update(launch=compiled_launcher, launch_cooperative_grid=False, launch_pdl=False)
        for use in ("global", "profile"):
            vars(launcher).update({f"{use}_scratch_size": 0, f"{use}_scratch_align": 1})
        with contextlib.suppress(ValueError):
            launcher(1, 1, 1, stream, 0)

    def show(run):
        print(sorted((depth, node.key.name, node.count) for depth, node in run.report.walk()))
"""


@pytest.fixture(autouse=True)
def _triton():
    need_module("triton")


def test_hooks_a_failed_launch_and_uninstall():
    program = """
    theirs, chains = [], (knobs.runtime.launch_enter_hook, knobs.runtime.launch_exit_hook)
    nvtxbridge.install("triton")
    # Inductor keeps its static launcher on this condition.
    assert all(isinstance(chain, knobs.HookChain) and not chain.calls for chain in chains)
    knobs.runtime.launch_exit_hook.add(theirs.append)
    with nvtxbridge.profile() as run:
        launch("broken", fails=True), launch("softmax"), launch("softmax"), launch(5), launch(5)
        nvtxbridge.uninstall()
        launch("softmax")
    show(run)
    assert len(theirs) == 5 and all(type(chain) is knobs.HookChain for chain in chains)
    """
    done = python(PRELUDE + program)
    assert done.stdout == "[(0, 'broken', 1), (0, 'softmax', 2)]\n"
    assert ["before_launch raised TypeError" in line for line in complaints(done.stderr)] == [True]


def test_sync_needs_no_torch_and_spares_filtered_kernels_and_captures():
    program = """
    nvtxbridge.install("triton", sync=True, exclude="hidden")
    with nvtxbridge.profile() as run:
        launch("default"), launch("hidden"), launch("own", stream=0x10), launch("captured", stream=0x20)
    show(run)
    """
    *waits, ranges = python(PRELUDE + program, env=stand_in_driver()).stdout.splitlines()
    assert waits == ["context", "context", "stream", "stream"]
    assert ranges == "[(0, 'captured', 1), (0, 'default', 1), (0, 'own', 1)]"


def test_a_launch_that_another_connector_marks_is_marked_once():
    program = """
    class Plugin:
        @nvtxbridge.hookimpl
        def nvtxbridge_connectors(self):
            wrap = lambda bridge: bridge.wrap(sys.modules[__name__], "launch", name="theirs", outermost="triton")
            return [nvtxbridge.Connector("compiler", (), wrap)]

    nvtxbridge.register(Plugin())
    nvtxbridge.install("triton", "compiler")
    with nvtxbridge.profile() as run:
        launch("softmax")
    show(run)
    """
    assert python(PRELUDE + program).stdout == "[(0, 'theirs', 1)]\n"


def test_autotuning_is_compilation():
    program = """
    import triton

    @triton.autotune([triton.Config({})], key=[], do_bench=lambda *_, **__: launch("trial"))
    @triton.jit
    def tuned():
        pass

    nvtxbridge.install("triton")
    with nvtxbridge.profile() as run:
        tuned.nargs = {}
        tuned._bench(config=tuned.configs[0])
    show(run)
    """
    assert python(PRELUDE + program).stdout == "[(0, 'autotune tuned', 1), (1, 'trial', 1)]\n"


def test_two_kernels_of_one_name_have_two_rows():
    for module in ("first", "second"):
        script("import triton\n@triton.jit\ndef kernel(): pass", f"{module}.py")
    program = """
    import types, first, second, triton

    def compile_as(handle, compiled, source):
        vars(compiled).update(src=source, name="kernel", function=handle)

    # The real constructor reads what only a GPU's back end can compile.
    triton.compiler.CompiledKernel.__init__ = lambda self, handle, source: compile_as(handle, self, source)
    nvtxbridge.install("triton")
    kernels = [triton.compiler.CompiledKernel(handle, types.SimpleNamespace(fn=module.kernel))
               for handle, module in enumerate((first, second, second), 1)]
    with nvtxbridge.profile() as run:
        for handle in (1, 2, 3):
            launch("kernel", function=handle)
    show(run)
    """
    assert python(PRELUDE + program).stdout == "[(0, 'first.kernel', 1), (0, 'second.kernel', 2)]\n"
