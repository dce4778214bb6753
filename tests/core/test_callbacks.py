"""The Kokkos Tools ABI, as a well-behaved program uses it."""

import pytest

from support import complaints, counts, row
from support.native import kernel, on


def test_each_event_reaches_nvtx_and_the_recording(host):
    played = host.play(
        ("metadata", "compiler", "gcc"),
        ("push", "step"),
        *kernel("11SaxpyKernel"),
        *kernel("norm", kind="reduce"),
        *kernel("offsets", kind="scan"),
        ("copy", "Host", "mirror", "Cuda", "field", 800),
        *kernel("wait", kind="fence"),
        ("end_copy",),
        ("mark", "converged"),
        ("section", "output", 1),
        ("start", 1),
        ("pop",),
        ("stop", 1),
        ("finalize",),
    )
    copy = "deep_copy field [Cuda] -> mirror [Host]"
    inner = ["SaxpyKernel", "norm", "offsets", copy, f"{copy} > wait"]
    assert played.nvtx.paths == ["step", *(f"step > {name}" for name in inner)]
    assert (played.nvtx.names("mark"), played.nvtx.names("start")) == (["converged"], ["output"])
    events = played.nvtx.of("push", "mark", "start")
    assert all(event.domain == "nvtxbridge" and event.registered for event in events)
    assert [event.payload for event in events if event.payload] == [800]
    categories = {call.category: call.name for call in played.nvtx.of("category")}
    kinds = ["region", "for", "reduce", "scan", "copy", "fence", "mark", "section"]
    assert [categories[event.category] for event in events] == [f"kokkos {kind}" for kind in kinds]
    assert len({event.color for event in events}) == len(kinds)

    report = played.report
    assert {(found.name, found.kind) for found in report.rows} == set(zip((e.name for e in events), kinds, strict=True))
    assert (row(report, copy).bytes, report.metadata) == (800, {"compiler": "gcc"})
    assert played.stdout == played.stderr == ""


def test_a_name_is_registered_once_and_follows_the_text_not_the_address(host):
    played = host.play(*(step for label in ("aaa", "bbb", "aaa", "aab", "bbb") for step in kernel(label)))
    assert played.nvtx.names() == ["aaa", "bbb", "aaa", "aab", "bbb"]
    assert played.nvtx.names("register") == ["aaa", "bbb", "aab"]


def test_tool_fences_are_hidden_and_none_is_asked_for(host):
    hidden = "Kokkos::Tools::invoke_kokkosp_callback: Kokkos Profile Tool Fence"
    played = host.play(("wants_fences",), *kernel(hidden, kind="fence"), *kernel("mine", kind="fence"))
    assert (played.stdout, played.nvtx.names()) == ("0\n", ["mine"])


def test_memory_is_counted_per_space_on_request(host):
    steps = [("allocate", "Cuda", 100), ("allocate", "Host", 7), ("allocate", "Cuda", 50), ("free", "Cuda", 400)]
    counters = host.play(*steps, env={"NVTXBRIDGE_EVENTS": "memory"}).report.counters
    assert counters == {"memory Cuda": (3, 0, 150), "memory Host": (1, 7, 7)}
    assert host.play(*steps, *kernel("k")).report.counters == {}


def test_without_a_listener_nothing_is_written(host, tmp_path):
    played = host.play(("push", "r"), *kernel("k"), ("pop",), ("pop",), ("finalize",), nvtx=False, record=False)
    assert played.stdout == played.stderr == "" and not list(tmp_path.iterdir())


def test_nvtx_disable_turns_everything_off(host):
    played = host.play(*kernel("k"), env={"NVTX_DISABLE": 1})
    assert not played.nvtx.calls and not played.folder.exists()


def test_threads_have_stacks_of_their_own(host):
    played = host.play(("push", "main"), *on(1, ("push", "worker"), *kernel("a")), *kernel("b"), (1, "pop"), ("pop",))
    assert played.nvtx.paths == ["main", "worker", "worker > a", "main > b"]


def test_help_lists_every_setting(host):
    from nvtxbridge import _native

    text = host.play(("help",)).stdout
    assert all(f"--{setting.name} " in text and setting.help in text for setting in _native.settings())


class TestChain:
    @pytest.fixture
    def tools(self, host):
        return {"KOKKOS_TOOLS_LIBS": f"{host.library};{host.folder / 'libnext_tool.so'}"}

    def test_the_next_tool_gets_everything_with_its_own_ids(self, host, tools):
        steps = [("for", "outer", 1), *kernel("hidden", 2), ("end_for", 1), ("section", "s", 3), ("start", 3)]
        played = host.play(
            ("wants_fences",), *steps, ("dual_view", "v"), ("finalize",), env=tools | {"NVTXBRIDGE_EXCLUDE": "hid"}
        )
        seen = ["for outer", "for hidden", "end 1", "end 0", "start 77", "dual view v", "finalize"]
        fenced = [["fence"] * line.startswith(("for", "end")) + [f"next: {line}"] for line in seen]
        assert played.stdout.splitlines() == ["next: init 1", "0", *(line for lines in fenced for line in lines)]
        assert counts(played.report) == {"outer": 1, "s": 1}

    def test_a_tool_without_kernel_callbacks_causes_no_fence(self, host):
        tools = {"KOKKOS_TOOLS_LIBS": f"{host.library};{host.folder / 'libmemory_tool.so'}"}
        played = host.play(("wants_fences",), ("push", "r"), *kernel("k"), ("allocate", "Host", 8), ("pop",), env=tools)
        assert played.stdout.splitlines() == ["next: init 1", "0", "next: allocate view"]

    def test_with_two_copies_of_kokkos_it_gets_kernels_only_while_it_runs(self, host, tools):
        at_once = [("init",), ("finalize",), *kernel("a"), ("finalize",)]
        played = host.play(*at_once, ("init",), *kernel("b"), ("finalize",), env=tools)
        seen = [line[6:] for line in played.stdout.splitlines() if line.startswith("next") and "end" not in line]
        assert seen == ["init 1", "for a", "finalize", "init 1", "for b", "finalize"]

    def test_it_works_while_the_bridge_has_no_listener(self, host, tools):
        assert (
            "next: for k\nfence\nnext: end 0\n" in host.play(*kernel("k"), env=tools, nvtx=False, record=False).stdout
        )

    def test_behind_a_sampler_only_init_and_kernels_arrive(self, host, tools):
        tools["KOKKOS_TOOLS_LIBS"] = f"sampler.so;{tools['KOKKOS_TOOLS_LIBS']}"
        played = host.play(
            ("init_as_child", 1), *kernel("k"), ("finalize",), init=False, env=tools | {"NVTXBRIDGE_SYNC": 1}
        )
        assert played.stdout.startswith("next: init 2\n") and played.nvtx.names() == ["k"] and played.stderr == ""

    def test_a_list_that_leads_back_to_the_bridge_is_not_followed(self, host, tools):
        played = host.play(*kernel("k"), env={"KOKKOS_TOOLS_LIBS": f"{tools['KOKKOS_TOOLS_LIBS']};{host.library}"})
        assert played.nvtx.names() == ["k"] and played.stdout == "" and "twice" in played.stderr

    def test_a_missing_tool_and_a_second_bridge_are_passed_over(self, host):
        listed = f"{host.library};missing.so;{host.library};{host.folder / 'libnext_tool.so'}"
        played = host.play(*kernel("k"), env={"KOKKOS_TOOLS_LIBS": listed})
        assert played.stdout.startswith("next: init 3\n") and played.nvtx.names() == ["k"]
        (line,) = complaints(played.stderr)
        assert "missing.so" in line
