"""Runs programs/compiled_cases.py, and reads where the launches of compiled PyTorch are reported."""

import collections
import json
import sys
from pathlib import Path

from nvtxbridge.report import load
from nvtxbridge.report.model import modules

from . import PROGRAMS, complaints, run


def launches(report, inside=None):
    """How often each ran, by its sort, its modules, the comment on its line, and its pass."""
    found = collections.Counter()
    for path, names in zip(report.paths, modules.of_paths(report.paths, report.names.frameworks), strict=True):
        if not (path.key.kind == "kernel" and path.site and path.site.context.is_compiled):
            continue
        if inside and inside not in [step.key.name for step in report.chain(path)]:
            continue
        lines = Path(path.site.file).read_text().split("\n") if path.site.line else [""]
        comment = lines[path.site.line - 1].partition("  # ")[2]
        sort = path.key.name if path.key.name.startswith("aten::") else "kernel"
        direction = "backward" if path.site.context.is_backward else "forward"
        found[sort, " + ".join(names), comment, direction] += path.totals.count
    return dict(found)


def of_blocks(blocks, up="up", passes=2):
    """The launches of the cases' model, whose blocks have these paths."""
    found = collections.Counter()
    for block in blocks:
        for direction, products in (("forward", 1), ("backward", 2)):
            found["aten::mm", f"{block}.{up}", up, direction] += passes * products
            found["aten::mm", f"{block}.down", "down", direction] += passes * products
            found["kernel", block, "tanh", direction] += passes
    return dict(found)


class Cases:
    def __init__(self, folder, cache, device, *cases):
        folder.mkdir()
        env = {"OMP_NUM_THREADS": 1, "TORCHINDUCTOR_CACHE_DIR": cache, "TORCHINDUCTOR_COMPILE_THREADS": 2}
        done = run(sys.executable, PROGRAMS / "compiled_cases.py", device, *cases, cwd=folder, env=env)
        assert not complaints(done.stderr)
        self.folder, self.results = folder, json.loads((folder / "results.json").read_text())

    def report(self, case):
        return load(self.folder / case)

    def launches(self, case, inside=None):
        return launches(self.report(case), inside)


def audit(device, *cases, env=None):
    """For each case of programs/compiled_audit.py, its launches by how well they agree with Inductor's scheduler."""
    done = run(sys.executable, PROGRAMS / "compiled_audit.py", device, *cases, env=env)
    assert not complaints(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])
