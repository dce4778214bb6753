import pytest

from support.browser import browser  # noqa: F401
from support.native import Host, busy, kernel, scripted_clock

MARKUP = "</script><img src=x onerror=alert(1)>[red]&amp;@STYLE@"
ESCAPES = "\x1b]0;title\x07\u202egnp.exe\nsecond line"
FORMULA = "=cmd|' /C calc'!A0"


@pytest.fixture
def hostile_labels():
    return MARKUP, ESCAPES, FORMULA


@pytest.fixture
def hostile(tmp_path):
    """A folder with two ranks, whose labels would do harm if they were anything but text."""

    for rank in range(2):
        steps = [("allocate", "Host", 4096), ("push", "solve"), *busy(MARKUP, 6), *busy("Z4mainEUliE0_", 4 + 40 * rank)]
        steps += [("copy", "Host", "a", "Host", "b", 800), ("end_copy",), ("pop",), ("free", "Host", 4096)]
        steps += [
            ("push", "output"),
            *busy(ESCAPES, 3),
            *kernel(FORMULA),
            ("repeat", "宽" * 60, 7),
            ("mark", "m"),
            ("pop",),
        ]
        steps += [("section", "phase", 1), ("start", 1), ("stop", 1)]
        env = {"NVTXBRIDGE_OUTPUT": "hostile", "NVTXBRIDGE_EVENTS": "all", "PMI_RANK": rank, "PMI_SIZE": 3}
        Host().play(*steps, env=env | scripted_clock(), nvtx=False)
    return tmp_path / "hostile"
