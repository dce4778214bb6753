"""nsys's own summaries, to hold the reports against."""

import csv
import io
from collections import Counter

from nvtxbridge.report.trace.tables import GRAPH
from support import run

# nsys names a kernel by the innermost range of any domain, and CUB and Thrust push ranges of their own.
ONLY_THE_BRIDGE = "--nvtx-domain-include=nvtxbridge"


def stats(nsys, report, export):
    text = run(nsys, "stats", "--quiet", "--format=csv", f"--report={report}", export).stdout
    return list(csv.DictReader(io.StringIO(text)))


def assert_kernel_times_agree(nsys, export, report):
    """nsys prints range/kernel, and both may hold a slash."""
    theirs = Counter()
    names = sorted((row.name for row in report.rows), key=len, reverse=True)
    for line in stats(nsys, "cuda_gpu_kern_sum:nvtx-name", export):
        owner = next((name for name in names if line["Name"].startswith(f"{name}/")), "(outside any range)")
        theirs[owner] += int(line["Total Time (ns)"])
    ours = Counter()
    for row in report.rows:
        ours[row.name] += row.gpu_self_ns
    for trace in report.traces:  # nsys leaves graphs out of this summary
        graphs = trace.work[trace.work.sort == GRAPH]
        for path, duration in zip(trace.path_of(graphs.owner), graphs.end - graphs.start, strict=True):
            ours[trace.paths[path].key.name if path >= 0 else "(outside any range)"] -= duration
    assert len(theirs) > 5 and +ours == theirs
