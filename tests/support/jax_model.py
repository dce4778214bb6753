"""What a profile of programs/jax_model.py must show, whether it is a stored one or new."""

import collections

from nvtxbridge.report import load
from support import PROGRAMS, marked_lines, row

STEPS = 4
SITES = {line: name for name, line in marked_lines(PROGRAMS / "jax_model.py").items()}


def kernels_of(report, function):
    """The paths of the kernels inside it."""
    return [
        path
        for path in report.paths
        if path.key.kind == "gpu" and path.totals.gpu_ns and any(at.key.name == function for at in report.chain(path))
    ]


def runs_by_site(report, function):
    """For each marked line, how often the instruction that ran most often did."""
    runs = collections.Counter()
    for path in kernels_of(report, function):
        if path.site and path.site.line in SITES:
            runs[SITES[path.site.line], path.key.name] += path.totals.gpu_count
    return {site: max(count for (own, _), count in runs.items() if own == site) for site, _ in runs}


def check_training(report):
    kernels, found = kernels_of(report, "train_step"), set()
    for path in (path for path in kernels if path.site and path.site.line):
        assert path.site.file.endswith("jax_model.py") and path.site.line in SITES, (path.key, path.site)
        found.add(("".join(path.site.context.modules[:1]), SITES[path.site.line], path.site.context.is_backward))
    layers = [(f"Net/layers_{index}{module}", site) for index in range(2) for module, site in _BLOCK]
    expected = {(*place, is_backward) for place in [("Net/stem", "stem"), *layers] for is_backward in (False, True)}
    assert {place for place in found if place[0]} == expected
    whole = row(report, "train_step")
    assert sum(path.totals.gpu_ns for path in kernels) == whole.gpu_ns and whole.gpu_count == STEPS
    assert sum(path.totals.gpu_ns for path in kernels if path.site and path.site.line) > 0.9 * whole.gpu_ns
    assert 0 < row(report, "Net/layers_1/up").gpu_ns < row(report, "Net/layers_1").gpu_ns < whole.gpu_ns


_BLOCK = (("/up", "up"), ("", "softmax"), ("/down", "down"))


def check(file):
    report = load(file)
    check_training(report)
    assert runs_by_site(report, "solve") == {"product": 5 * STEPS, "even": 3 * STEPS, "odd": 2 * STEPS}
    assert runs_by_site(report, "stack") == {"scanned": 4 * STEPS}
    assert runs_by_site(report, "twice") == {"vector": STEPS, "matrix": STEPS}
    assert not [note for note in report.notes if "graph" in note or "schedule" in note]
    # XLA builds its graphs in the first step, which is no part of the others.
    assert row(report, "first step").gpu_count == 1
    return report
