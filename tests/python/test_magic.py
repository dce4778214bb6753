"""The cell magic, in a real IPython."""

import json
import sys

from support import need_module, run, script

SESSION = r"""
    import json
    from IPython.utils.capture import capture_output

    def cell(source):
        with capture_output() as captured:
            result = get_ipython().run_cell(source)
        shown = [output.data for output in captured.outputs]
        return {"error": repr(result.error_in_exec), "shown": shown, "value": repr(result.result)}

    get_ipython().display_formatter.active_types = ["text/plain", "text/html"]
    cells = {
        "load": "%load_ext nvtxbridge\nimport nvtxbridge",
        "plain": "%%nvtxbridge\n%env A=1\nx = 6\nwith nvtxbridge.region('solve'):\n    x *= 7\nx",
        "settings": "%%nvtxbridge run events=mark output=kept\nwith nvtxbridge.region('r'): nvtxbridge.mark('m')",
        "failing": "%%nvtxbridge failed events=mark\nnvtxbridge.mark('so far')\n1 / 0",
        "later": "%%nvtxbridge later\nwith nvtxbridge.region('r'): pass",
        "unknown": "%%nvtxbridge snyc=on\nx = 0",
        "bad": "%%nvtxbridge every=often\nx = 0",
        "unloaded": "%unload_ext nvtxbridge\nget_ipython().find_cell_magic('nvtxbridge')",
    }
    results = {name: cell(source) for name, source in cells.items()}
    results["rows"] = [[row.name for row in block.report.rows] for block in (run, failed, later)]
    results["x"], results["path"] = x, run.path.name
    with open("results.json", "w") as file:
        json.dump(results, file)
"""


def test_a_cell_is_profiled_and_otherwise_runs_as_usual(tmp_path):
    need_module("IPython")
    run(sys.executable, "-m", "IPython", "--quick", script(SESSION), env={"IPYTHONDIR": tmp_path / "ipython"})
    found = json.loads((tmp_path / "results.json").read_text())
    assert [found[name]["error"] for name in ("load", "plain", "settings", "later", "unloaded")] == ["None"] * 5
    (table,) = found["plain"]["shown"]
    assert "solve" in table["text/plain"] and "solve" in table["text/html"] and found["plain"]["value"] == "42"
    assert found["rows"] == [["m"], ["so far"], ["r"]] and (found["x"], found["path"]) == (42, "kept")
    assert "ZeroDivisionError" in found["failing"]["error"] and found["unloaded"]["value"] == "None"
    assert "snyc" in found["unknown"]["error"] and "sync" in found["unknown"]["error"]
    assert found["bad"]["error"].startswith("UsageError('every=often: ")
