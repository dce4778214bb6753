"""Each target, briefly and from fixed seeds."""

import pytest
from fuzz import harness, mutations, targets

_QUICK = {"steps_option": 300, "xla_module": 300, "lowered_module": 300, "cubins": 500, "split_dwarf": 150}


@pytest.mark.parametrize("name", targets.TARGETS)
def test_mutants_are_read_or_refused(name, monkeypatch):
    read_mutant = targets.TARGETS[name]()
    outcomes = harness.outcomes(read_mutant, range(_QUICK.get(name, 12)))
    # The changes must get through to the parser, and past its first check: some must change what is read.
    monkeypatch.setattr(mutations, "few", lambda chance: ())
    for seed, outcome in enumerate(outcomes):
        (unchanged,) = harness.outcomes(read_mutant, [seed])
        assert unchanged != harness.REFUSED
        if outcome not in (unchanged, harness.REFUSED):
            assert harness.outcomes(read_mutant, [seed]) == [unchanged]
            return
    pytest.fail("no change had any effect")


def test_a_hang_and_a_huge_allocation_are_findings(monkeypatch):
    monkeypatch.setattr(harness, "CPU_SECONDS", 0.05)
    with pytest.raises(harness.Hang), harness.limits():
        while True:
            pass
    with pytest.raises(MemoryError), harness.limits():
        bytes(3 << 30)
