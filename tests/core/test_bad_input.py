"""Hosts that break the rules. Reading the probe's log checks each time that NVTX saw balanced calls."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import complaints, counts
from support.native import kernel, on


def test_null_empty_and_undecodable_labels(host):
    labels = [None, "", b"caf\xe9 \xff"]
    steps = [step for label in labels for step in (("push", label), *kernel(label), ("mark", label), ("pop",))]
    others = [
        ("section", None, 1),
        ("start", 1),
        ("metadata", None, None),
        ("copy", "H" * 64, None, "", "", 0),
        ("end_copy",),
    ]
    played = host.play(*steps, *others)
    assert played.nvtx.names("mark") == ["(unnamed)", "(unnamed)", "caf\udce9 \udcff"]
    assert counts(played.report, "for") == {"(unnamed)": 2, "caf\\xe9 \\xff": 1}
    assert counts(played.report, "copy") == {f"deep_copy (unnamed) [] -> (unnamed) [{'H' * 64}]": 1}


def test_a_huge_label_is_cut_between_characters_with_one_warning(host):
    played = host.play(*kernel("€" * 400_000), *kernel("x" * 16384), *kernel("y " * 9000))
    assert played.nvtx.names() == ["€" * (16384 // 3), "x" * 16384, "y " * 8192]
    assert set(counts(played.report)) == set(played.nvtx.names())
    assert len(complaints(played.stderr)) == 1


def test_stray_pops_and_ends_close_nothing(host):
    elsewhere = on(1, ("pop",), ("end_for", 1), ("end_copy",), *kernel("other"), ("end_for", 1))
    stale = [("end_for", 0), ("set_id", 5, 2**64 - 1), ("end_for", 5), ("end_reduce", 1)]
    played = host.play(
        ("pop",),
        ("push", "r"),
        ("for", "k", 1),
        *elsewhere,
        *stale,
        *kernel("inner"),
        ("end_for", 1),
        ("pop",),
        ("pop",),
    )
    assert played.nvtx.paths == ["r", "r > k", "other", "r > k > inner"]
    (line,) = complaints(played.stderr)
    assert "no open region" in line


def test_a_region_closes_what_was_left_open_inside_it(host):
    played = host.play(
        ("push", "r"), ("for", "throws", 1), ("fence", "f", 2), ("pop",), *kernel("after"), ("end_for", 1)
    )
    assert played.nvtx.paths == ["r", "r > throws", "r > throws > f", "after"]
    assert counts(played.report) == {"r": 1, "throws": 1, "f": 1, "after": 1}


def test_kernels_that_never_end_do_not_pile_up(host):
    played = host.play(*[("for", "throws", 1)] * 1000)
    assert played.nvtx.paths == ["throws"] * 1000 and played.stderr == ""


def test_a_copy_that_ends_on_another_thread_is_closed_by_its_own(host):
    played = host.play(("copy", "Host", "a", "Host", "b", 8), (1, "end_copy"), *kernel("after"))
    assert played.nvtx.paths[1] == "after"


def test_sections_used_wrongly(host):
    unknown = [("set_id", 2, 2**32 - 1), ("start", 2), ("stop", 2), ("destroy", 2), ("stop", 3)]
    played = host.play(
        ("section", "s", 1),
        ("stop", 1),
        ("start", 1),
        ("start", 1),
        (1, "stop", 1),
        *unknown,
        ("start", 1),
        ("destroy", 1),
        ("start", 1),
    )
    assert played.nvtx.names("start") == ["s", "s"] and counts(played.report) == {"s": 2}
    assert len(complaints(played.stderr)) == 3


@pytest.mark.parametrize("ending", [[], [("finalize",)], [("finalize",), ("unload",)]])
def test_ranges_open_at_the_end_are_closed(host, ending):
    played = host.play(
        ("push", "r"), ("for", "k", 0), ("section", "s", 1), ("start", 1), (1, "push", "worker"), *ending
    )
    assert counts(played.report) == {"r": 1, "k": 1, "s": 1, "worker": 1}
    assert not any("killed" in note for note in played.report.notes)


def test_past_the_depth_limit_pops_still_match(host):
    played = host.play(
        ("push", "base"), *[("push", "deep")] * 400, *kernel("kept"), *[("pop",)] * 400, *kernel("k"), ("pop",)
    )
    assert played.nvtx.paths[-1] == "base > k"
    assert counts(played.report) == {"base": 1, "deep": 255, "kept": 1, "k": 1}
    assert len(complaints(played.stderr)) == 1


def test_deep_and_exploding_names_on_a_64_kb_stack(host):
    deep = "N1a1bI" + "P" * 1000 + "iEE"
    exploding = "_Z1f1a" + "".join(f"1bIS{code}_S{code}_E" for code in ["", *"13579BDFHJLNPRTVX"])
    labels = [deep, exploding, "a::b<" * 3000, "a::b<" + "(" * 5000]
    played = host.play(
        *on(1, *(step for label in labels for step in kernel(label))), env={"NVTXBRIDGE_INCLUDE": "(a|b|f)+"}
    )
    assert len(played.nvtx.names()) == 4 and all(len(name) <= 80 for name in played.nvtx.names()[:2])


def test_a_forked_child_has_its_own_file_and_leaves_the_parents_ranges(host):
    played = host.play(("push", "parent"), *kernel("before"), ("fork", "child"), *kernel("after"), ("pop",))
    assert played.nvtx.paths == ["parent", "parent > before", "child", "parent > after"]
    assert len(list(played.folder.iterdir())) == 2
    assert counts(played.report) == {"parent": 1, "before": 1, "child": 1, "after": 1}


def test_past_the_cache_names_are_plain_text_and_counts_stay_whole(host):
    played = host.play(("distinct", "k", 65536 + 10), *kernel("11SaxpyKernel"), *kernel("k7"))
    *_, late, other, known = played.nvtx.of("push")
    assert [(call.name, call.registered) for call in (late, other, known)] == [
        ("k65545", False),
        ("SaxpyKernel", True),
        ("k7", True),
    ]
    report = played.report
    found = counts(report)
    assert (found["k#"], found["SaxpyKernel"], found["k7"], len(found)) == (10, 1, 2, 65538)
    assert len(complaints(played.stderr)) == 1 and "10 ranges" in report.losses[0]


def test_two_million_labels_stay_under_64_mb(plain_host):
    played = plain_host.play(
        ("distinct", "a label of some length " * 6, 2_000_000), ("peak_kb",), env={"NVTX_PROBE_LOG": "/dev/null"}
    )
    assert int(played.stdout) < 64 * 1024


def test_the_hosts_errno_is_kept(host):
    steps = [*kernel("N1a1bE"), ("pop",), ("section", "s", 1), ("start", 1), ("stop", 1), ("mark", "m")]
    assert host.play(*steps, nvtx=False).stdout == ""
    assert host.play(*steps, nvtx=False, env={"NVTXBRIDGE_OUTPUT": "/proc/none"}).stdout == ""


_LABEL = st.sampled_from([None, "", "a", "b", "Z4mainEUliE_", b"\xff"])
_SLOT = st.integers(0, 3)
_STEP = st.one_of(
    st.tuples(st.sampled_from(["for", "reduce", "scan", "fence", "section"]), _LABEL, _SLOT),
    st.tuples(st.sampled_from(["end_for", "end_reduce", "end_scan", "end_fence", "start", "stop", "destroy"]), _SLOT),
    st.tuples(st.sampled_from(["push", "mark"]), _LABEL),
    st.sampled_from(
        [("pop",), ("end_copy",), ("copy", "Host", "a", "Host", "b", 8), ("finalize",), ("allocate", "Host", 8)]
    ),
    st.tuples(
        st.just("arguments"),
        st.sampled_from(["--domain=default", "--domain=x", "--every=2", "--events=for", "--events=all", "--sync"]),
    ),
)


@settings(max_examples=25)
@given(steps=st.lists(st.tuples(st.integers(0, 2), _STEP), min_size=30, max_size=150))
def test_random_sequences_balance_and_both_sinks_agree(host, steps):
    played = host.play(*kernel("first"), *((thread, *step) for thread, step in steps))
    report = played.report
    assert sum(found.count for found in report.rows) == len(played.nvtx.of("push", "start", "mark"))
    for _, node in report.walk():
        inside = sum(child.total_ns for child in node.children.values())
        assert node.self_ns + inside == pytest.approx(node.total_ns, abs=10 * (1 + len(node.children)))


def test_copies_that_never_end_do_not_pile_up(host):
    played = host.play(*[("copy", "Host", "a", "Host", "b", 8)] * 300)
    assert [path.count(" > ") for path in played.nvtx.paths] == [0] * 300 and played.stderr == ""
