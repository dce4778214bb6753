import collections

import pytest

from nvtxbridge import _native
from support import complaints, counts
from support.native import kernel

LAMBDA = "Z4mainEUliE0_"


@pytest.mark.parametrize("domain", ["default", "mine"])
def test_domain(host, domain):
    played = host.play(
        *kernel("k"), ("mark", "m"), ("section", "s", 1), ("start", 1), env={"NVTXBRIDGE_DOMAIN": domain}
    )
    assert [call.domain for call in played.nvtx.of("push", "pop", "mark", "start", "end")] == [domain] * 5


@pytest.mark.parametrize(
    ("mode", "name"), [(" Full ", "main::{lambda(int)#2}"), ("raw", LAMBDA), ("", "main::lambda#2 ~ul87w5")]
)
def test_names(host, mode, name):
    assert host.play(*kernel(LAMBDA), env={"NVTXBRIDGE_NAMES": mode}).nvtx.names() == [name]


def test_filters_match_the_names_of_kernels_alone(host):
    steps = [step for label in (LAMBDA, "gemm1", "gemm22", "gemmd", "axpy") for step in kernel(label)]
    filters = {"NVTXBRIDGE_INCLUDE": r"^(?:gemm\d+|main::lambda.*)$", "NVTXBRIDGE_EXCLUDE": r"[\d]{2}$"}
    played = host.play(("push", "r"), *steps, ("pop",), env=filters)
    assert played.nvtx.names() == ["r", "main::lambda#2 ~ul87w5", "gemm1"]


def test_a_hidden_region_keeps_the_nesting(host):
    copy = ("copy", "Host", "a", "Host", "b", 1)
    played = host.play(
        copy,
        ("push", "r"),
        *kernel("k"),
        ("pop",),
        *kernel("k"),
        ("end_copy",),
        env={"NVTXBRIDGE_EVENTS": " for , COPY"},
    )
    assert [path.count(" > ") for path in played.nvtx.paths] == [0, 1, 1]
    assert [(depth, node.count) for depth, node in played.report.walk()] == [(0, 1), (1, 2)]


def test_every_counts_each_name_and_starts_with_the_first(host):
    played = host.play(
        ("repeat", "a", 7), ("repeat", "b", 1), *[("push", "r"), ("pop",)] * 2, env={"NVTXBRIDGE_EVERY": 3}
    )
    assert counts(played.report) == {"a": 3, "b": 1, "r": 2}


@pytest.mark.parametrize(("every", "kernels"), [(2, 2), (3, 3), (4, 2), (6, 3), (10, 5)])
def test_every_covers_kernels_that_take_turns_under_one_label(plain_host, every, kernels):
    turn = [step for index in range(kernels) for step in (("push", f"r{index}"), *kernel("k"), ("pop",))]
    played = plain_host.play(*turn * every * 20, env={"NVTXBRIDGE_EVERY": every}, record=False)
    marked = collections.Counter(path for path in played.nvtx.paths if path.endswith("k"))
    assert played.nvtx.paths[1] == "r0 > k" and marked.total() == 20 * kernels
    assert len(marked) == kernels and all(15 <= count <= 25 for count in marked.values())


@pytest.mark.parametrize(
    ("env", "fences"),
    [
        ({}, 0),
        ({"NVTXBRIDGE_SYNC": "YES"}, 2),
        ({"KOKKOS_TOOLS_GLOBALFENCES": "1"}, 2),
        ({"KOKKOS_TOOLS_GLOBALFENCES": "1", "NVTXBRIDGE_SYNC": "Off"}, 0),
        ({"NVTXBRIDGE_SYNC": "1", "NVTXBRIDGE_EXCLUDE": "k"}, 0),
    ],
)
def test_sync_fences_around_marked_kernels(plain_host, env, fences):
    played = plain_host.play(("push", "r"), *kernel("k"), ("pop",), env=env)
    assert played.stdout == "fence\n" * fences and not counts(played.report, "fence")


def test_sync_holds_back_while_a_graph_is_captured(host):
    driver = ("dlopen", host.folder / "libcuda.so.1")
    capturing = [("setenv", "FAKE_CUDA_CAPTURING", 1), *kernel("a"), *kernel("a"), ("setenv", "FAKE_CUDA_CAPTURING", 0)]
    played = host.play(driver, *capturing, *kernel("b"), env={"NVTXBRIDGE_SYNC": 1})
    assert played.stdout == "fence\nfence\n" and len(complaints(played.stderr)) == 1


def test_capture_starts_once_there_is_a_context_and_stops_with_the_outermost(host):
    driver = ("dlopen", host.folder / "libcuda.so.1")
    nested = [("push", "solve"), ("push", "solve"), ("pop",), ("wants_fences",), ("pop",)]
    late = [
        ("setenv", "FAKE_CUDA_NO_CONTEXT", 1),
        ("push", "solve"),
        ("setenv", "FAKE_CUDA_NO_CONTEXT", 0),
        *kernel("k"),
        ("pop",),
    ]
    played = host.play(
        driver, *kernel("k"), *nested, *late, env={"NVTXBRIDGE_CAPTURE": "solve"}, nvtx=False, record=False
    )
    assert played.stdout.split() == ["cuProfilerStart", "0", "cuProfilerStop", "cuProfilerStart", "cuProfilerStop"]


@pytest.mark.parametrize(
    "words",
    [["app", "--names=raw", "--sync", "--every", "2"], ["--every=2", "--sync", "on", "--names", "raw"]],
    ids=["--kokkos-tools-args", "KOKKOS_TOOLS_ARGS"],
)
def test_tool_arguments_override_variables(host, words):
    played = host.play(
        ("arguments", *words), ("arguments", *words), ("repeat", LAMBDA, 2), env={"NVTXBRIDGE_NAMES": "full"}
    )
    assert (played.nvtx.names(), played.stdout, played.stderr) == ([LAMBDA], "fence\nfence\n", "")


@pytest.mark.parametrize("word", ["--bogus", "--every", "--every=0", "stray", "--" + "x" * 5000])
def test_a_bad_argument_warns_once_though_kokkos_passes_it_twice(host, word):
    played = host.play(("arguments", "app", word), ("arguments", "app", word), *kernel("k"))
    assert played.nvtx.names() == ["k"] and len(played.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("NAMES", "tiny\nsecond line"),
        ("INCLUDE", "("),
        ("INCLUDE", "(" * 3000 + "k" + ")" * 3000),
        ("EXCLUDE", r"(k)\1"),
        ("EVENTS", "for,kernels"),
        ("EVERY", "-1"),
        ("EVERY", "99999999999999999999"),
        ("SYNC", "maybe"),
        ("LIMIT", "12"),
    ],
)
def test_a_bad_variable_gives_one_line_and_the_default(host, name, value):
    played = host.play(("repeat", "k", 2), env={f"NVTXBRIDGE_{name}": value})
    assert played.nvtx.names() == ["k", "k"] and played.stdout == ""
    (line,) = played.stderr.splitlines()
    assert line.startswith(f"nvtxbridge: ignoring NVTXBRIDGE_{name}=")


@pytest.mark.parametrize(
    "pattern", ["^gemm", "a|b|", "(ab)+c?", ".*lambda#[0-9]{1,3}", r"\[x\]", "[]a[:digit:]]", "^(a|b)*$", r"\bk\b"]
)
def test_ordinary_patterns_are_accepted(pattern):
    assert _native.fault_in_setting("include", pattern) is None


def test_finalize_does_not_hold_the_lock_while_it_waits_for_the_device(host):
    steps = [("dlopen", host.folder / "libcuda.so.1"), ("section", "s", 1), ("start", 1), ("finalize",)]
    played = host.play(*steps, env={"NVTXBRIDGE_CAPTURE": "s", "FAKE_CUDA_CALLS_BACK": host.library}, timeout=60)
    assert counts(played.report) == {"s": 1, "from the device": 1}


def test_the_driver_is_looked_for_only_after_another_library_has_loaded(plain_host):
    steps = [("repeat", "k", 100), ("dlopen", plain_host.folder / "libcuda.so.1"), *kernel("k")]
    played = plain_host.play(("init_as_child", 0), *steps, init=False, env={"NVTXBRIDGE_SYNC": 1, "LD_DEBUG": "libs"})
    assert played.stderr.count("find library=libcuda.so.1") == 1 and played.stdout == "cuCtxSynchronize\n" * 2
