"""Triton's own hooks, called as its launcher calls them. tests/gpu launches for real."""

from support import need_module, python


def test_hooks_a_failed_launch_and_uninstall():
    need_module("triton")
    program = """
        import nvtxbridge
        from triton import knobs
        from triton.compiler.compiler import LazyDict

        def launch(name, fails=False):
            knobs.runtime.launch_enter_hook(metadata := LazyDict({"name": name}))
            if not fails:
                knobs.runtime.launch_exit_hook(metadata)

        nvtxbridge.install("triton")
        with nvtxbridge.profile() as run:
            launch("broken", fails=True), launch("softmax"), launch("softmax")
            nvtxbridge.uninstall()
            launch("softmax")
        print(sorted((depth, node.key.name, node.count) for depth, node in run.report._walk()))
        print(knobs.runtime.launch_enter_hook.calls, knobs.runtime.launch_exit_hook.calls)
    """
    assert python(program).stdout == "[(0, 'broken', 1), (0, 'softmax', 2)]\n[] []\n"
