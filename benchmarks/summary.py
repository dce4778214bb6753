"""Prints the ratios in pytest-benchmark's JSON files as a table, and draws those with a target:
`summary.py CHART.svg RESULTS.json...`"""

import html
import json
import sys
from pathlib import Path

ROW, LEFT, SCALE, FURTHEST = 22, 470, 200, 1.6


def ratio_of(entry):
    """None where the baseline is too small to measure: without a tool, nvtx.annotate adds nothing at all."""
    return None if entry["unit"] == "ns" and entry["baseline"] < 1 else entry["ours"] / entry["baseline"]


def ratios_in(files):
    documents = [json.loads(Path(file).read_text()) for file in files]
    entries = [
        entry for document in documents for test in document["benchmarks"] for entry in test["extra_info"]["ratios"]
    ]
    return [entry | {"ratio": ratio_of(entry)} for entry in entries]


def is_met(entry):
    return entry["ratio"] is not None and entry["ratio"] <= entry["target"]


def table(entries):
    yield "| Case | Measured | Baseline | Ratio | Target |"
    yield "|---|--:|--:|--:|---|"
    for entry in entries:
        times = (
            f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f} {entry['unit']}"
            for value in (entry["ours"], entry["baseline"])
        )
        verdict = f"{entry['target']:g}, {'met' if is_met(entry) else '**missed**'}" if entry["target"] else ""
        ratio = "none" if entry["ratio"] is None else f"{entry['ratio']:.3f}"
        yield f"| {entry['case']} | {' | '.join(times)} | {ratio} | {verdict} |"


def chart(entries):
    height = ROW * (len(entries) + 2)
    yield f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + 440}" height="{height}" font-size="12"'
    yield ' font-family="sans-serif">'
    yield '<rect width="100%" height="100%" fill="white"/>'
    for row, entry in enumerate(entries, 1):
        width = SCALE * min(max(entry["ratio"] / entry["target"], 0), FURTHEST)
        colour, top = "#76b900" if is_met(entry) else "#d9534f", ROW * row + 6
        yield f'<text x="{LEFT - 8}" y="{top + 12}" text-anchor="end">{html.escape(entry["case"], quote=False)}</text>'
        yield f'<rect x="{LEFT}" y="{top}" width="{width:.1f}" height="16" fill="{colour}"/>'
        figures = f"{entry['ratio']:.3f} (target {entry['target']:g})"
        yield f'<text x="{LEFT + max(width, SCALE) + 6:.0f}" y="{top + 12}">{figures}</text>'
    yield f'<path d="M{LEFT + SCALE} {ROW}V{height - ROW // 2}" stroke="black"/>'
    yield f'<text x="{LEFT + SCALE}" y="16" text-anchor="middle">target (shorter is better)</text></svg>\n'


if __name__ == "__main__":
    found = ratios_in(sys.argv[2:])
    print("\n".join(table(found)))
    Path(sys.argv[1]).write_text(
        "\n".join(chart([entry for entry in found if entry["target"] and entry["ratio"] is not None]))
    )
