"""Triton's own hooks and launcher, around a stand-in for the part that it compiles. tests/gpu launches for real."""

from support import need_module, python


def test_hooks_a_failed_launch_and_uninstall():
    need_module("triton")
    program = """
        import contextlib, nvtxbridge
        from triton.backends.nvidia.driver import CudaLauncher
        from triton import knobs
        from triton.compiler.compiler import LazyDict

        def launch(name, fails=False):
            def compiled_launcher(*arguments):
                knobs.runtime.launch_enter_hook(metadata := LazyDict({"name": name}))
                if fails:
                    raise ValueError
                knobs.runtime.launch_exit_hook(metadata)

            launcher = object.__new__(CudaLauncher)
            vars(launcher).update(launch=compiled_launcher, launch_cooperative_grid=False, launch_pdl=False)
            for use in ("global", "profile"):
                vars(launcher).update({f"{use}_scratch_size": 0, f"{use}_scratch_align": 1})
            with contextlib.suppress(ValueError):
                launcher(1, 1, 1, 0, 0)

        nvtxbridge.install("triton")
        with nvtxbridge.profile() as run:
            launch("broken", fails=True), launch("softmax"), launch("softmax")
            nvtxbridge.uninstall()
            launch("softmax")
        print(sorted((depth, node.key.name, node.count) for depth, node in run.report.walk()))
        print(knobs.runtime.launch_enter_hook.calls, knobs.runtime.launch_exit_hook.calls)
    """
    assert python(program).stdout == "[(0, 'broken', 1), (0, 'softmax', 2)]\n[] []\n"
