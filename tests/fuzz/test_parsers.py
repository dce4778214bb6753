"""The parsers of text that comes out of a profile. None may raise, whatever it is given."""

from pathlib import Path

from fuzz import mutations
from hypothesis import given, settings
from hypothesis import strategies as some

from nvtxbridge.report.model.process import Source
from nvtxbridge.report.readers.bridge import device_regions
from nvtxbridge.report.readers.bridge.facts import Fact
from nvtxbridge.report.readers.ncu import file as ncu_file
from nvtxbridge.report.readers.ncu import origins
from nvtxbridge.report.symbols import region_scopes, sites
from support import DATA


def joined(*words):
    return some.lists(some.sampled_from(words) | some.binary(max_size=3), max_size=30).map(b"".join)


NUMBERS = some.sampled_from([0, 1, 2, 3, 2**32, 2**64])
SEPARATED = joined(b"\x1e", b"\x1f", b"source\x1f", b"native\x1f/", b"-1", b"12\x1f", b"9" * 30, b"\0", b"a.cu\x1f")
MACRO = b"NVTXBRIDGE_DEVICE_REGION("


@settings(max_examples=500)
@given(SEPARATED)
def test_call_sites(text):
    assert set(sites.resolve({1: text}, Source(file="x", format="recording")).by_id) == {1}


@settings(max_examples=500)
@given(some.dictionaries(some.tuples(*[NUMBERS] * 6), SEPARATED | some.just(b"f\x1e1\x1fa.cu\x1fr\x1efor\x1ek")))
def test_facts_of_device_regions(stored):
    regions, _ = device_regions.from_facts(Fact(*entry) for entry in stored.items())
    assert all(region.path[:-1] in {(), *(other.path for other in regions.values())} for region in regions.values())


@settings(max_examples=500)
@given(joined(MACRO + b'"r");', MACRO, *b'{ } " \' /* */ // R"( )" \\ # )'.split(), b"\n"))
def test_scopes_in_source_text(text):
    lines = text.decode(errors="replace").split("\n")
    assert all(1 <= first <= last <= len(lines) for _, first, last in region_scopes.find(lines))


@settings(max_examples=200)
@given(some.randoms(use_true_random=True))
def test_origins_of_generated_lines(chance):
    text = mutations.of_json(b'{"1": ["a.py", 3, "y = x"], "2": ["a.py", 4, "z = y"]}', chance).decode(errors="replace")
    assert all(isinstance(site.line, int) for site, _ in origins.of([f"// nvtxbridge origins: {text}"]).values())


@settings(max_examples=300)
@given(some.dictionaries(some.integers(4, 400), some.integers(0, 255), max_size=4))
def test_the_blocks_of_ncus_report(changes):
    data = bytearray((DATA / "cupy.ncu-rep").read_bytes())
    for place, value in changes.items():
        data[place] = value
    Path("changed").write_bytes(data)
    assert all(cubin in data for cubin in ncu_file.cubins(Path("changed")))
