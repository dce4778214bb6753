"""The real cuda.core on a stand-in driver. tests/gpu launches for real."""

import sys

from nvtxbridge.report import load
from support import cli, complaints, counts, need_module, script, tree
from support.driver import stand_in_driver


def test_kernels_get_their_symbols_and_sync_spares_a_capture():
    need_module("cuda.core")
    app = script("""
        from cuda.core import LaunchConfig, ObjectCode, Stream, launch

        code, config = ObjectCode.from_cubin(b"code"), LaunchConfig(grid=1, block=1)
        stream, capturing = Stream.from_handle(0x10), Stream.from_handle(0x20)
        launch(stream, config, code.get_kernel("_Z5scaleIfEvPT_"), 1)
        launch(stream, config, code.get_kernel("hidden"))
        launch(kernel=code.get_kernel("captured"), config=config, stream=capturing)
    """)
    done = cli("record", "-o", "out", "--sync", "--exclude", "hidden", sys.executable, app, env=stand_in_driver())
    assert done.stdout.split()[:5] == ["stream", "launch", "stream", "launch", "launch"]
    assert done.stdout.split().count("stream") == 2 and "context" not in done.stdout.split()
    assert tree(load("out")) == {"void scale<float>(float*)": 1, "captured": 1}
    assert not [line for line in complaints(done.stderr) if "connector" in line]


def test_a_wait_is_a_fence():
    need_module("cuda.core")
    app = script("from cuda.core import Stream\nStream.from_handle(0x10).sync()")
    cli("record", "-o", "out", sys.executable, app, env=stand_in_driver())
    assert counts(load("out"), "fence") == {"cuda.core.Stream.sync": 1}
