"""What a profile of tests/programs/three_lambdas.cpp must say, with any Kokkos."""

from nvtxbridge.report import load
from support import PROGRAMS, by_line, marked_lines

SOURCE = PROGRAMS / "three_lambdas.cpp"


def assert_three_lambdas(profile):
    lines = marked_lines(SOURCE)
    assert by_line(profile, "sweep") == {lines["first"]: 10, lines["second"]: 5, lines["third"]: 2}
    for name, site in (("solve", "solve"), ("deep_copy field", "copy"), ("initialization [field]", "field")):
        assert by_line(profile, name) == {lines[site]: 1}
    report = load(profile)
    assert report["sweep"].site.function == "cfd::step" and report["sweep"].site.file.endswith(SOURCE.name)
    (held,) = (entry for space in report.memory for entry in space.labels if entry.label == "field")
    assert held.site.line == lines["field"]
