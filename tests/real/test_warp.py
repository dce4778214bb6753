import sys

from nvtxbridge.report import load
from support import PROGRAMS, cli, complaints, counts, need_module, run, script, tree


def test_each_way_to_launch_gets_one_range(tmp_path):
    need_module("warp")
    variables = {"WARP_CACHE_PATH": tmp_path / "cache"}
    done = cli("record", "-o", "out", "--sync", sys.executable, PROGRAMS / "warp_app.py", env=variables)
    report = load("out")
    assert counts(report, "kernel") == {"bump": 3, "tiled": 1, "square": 1, "square backward": 1}
    assert "gradient [8. 8. 8. 8.]" in done.stdout and counts(report, "copy")["warp copy"] >= 1
    assert tree(report)["load __main__ > compile __main__"] == 1
    assert not [line for line in complaints(done.stderr) if "connector" in line or "raised" in line]


def test_a_wait_is_one_fence(tmp_path):
    need_module("warp")
    app = script("import warp\nwarp.init(), warp.synchronize(), warp.synchronize_device('cpu')")
    cli("record", "-o", "out", sys.executable, app, env={"WARP_CACHE_PATH": tmp_path / "cache"})
    assert counts(load("out"), "fence") == {"warp.synchronize": 1, "warp.synchronize_device": 1}


def test_loading_from_the_cache_is_no_part_of_a_launch_and_flags_count_by_position(tmp_path):
    need_module("warp")
    program = """
        import warp

        @warp.kernel
        def bump(values: warp.array(dtype=float)):
            values[warp.tid()] += 1.0

        values = warp.ones(4, requires_grad=True, device="cpu")
        for _ in range(3):
            warp.launch(bump, 4, [values], device="cpu")
        warp.launch(bump, 4, [values], [], [values.grad], [], "cpu", None, True)
        warp.launch(bump, 4, [values], [], [], [], "cpu", None, False, True, True)
    """
    app, variables = script(program), {"WARP_CACHE_PATH": tmp_path / "cache"}
    run(sys.executable, app, env=variables)
    done = cli("record", "-o", "out", sys.executable, app, env=variables)
    report = load("out")
    assert "(cached)" in done.stdout
    assert counts(report, "kernel") == {"bump": 3, "bump backward": 1}
    assert tree(report)["bump > load __main__"] == counts(report, "compile")["load __main__"] == 1
