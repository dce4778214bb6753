import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nvtxbridge._display import cut, meant, pattern, shown


def shown_within(names, width):
    whole = shown(names).names
    short = cut(whole.values(), whole.values(), width or 10**6)
    return {name: short[text] for name, text in whole.items()}


KERNELS = {
    "MD_NS::Mesh<Kokkos::Serial>/MD_NS::TagMesh_make_rho": "Mesh/TagMesh_make_rho",
    "MD_NS::Mesh<Kokkos::Serial>/MD_NS::TagMesh_poisson1": "Mesh/TagMesh_poisson1",
    "MD_NS::Mesh<Kokkos::Serial>/MD_NS::TagMesh_poisson10": "Mesh/TagMesh_poisson10",
    "MD_NS::VerletInitialIntegrateFunctor<Kokkos::Serial, 0>": "VerletInitialIntegrateFunctor<0>",
    "MD_NS::VerletFinalIntegrateFunctor<0, Kokkos::Serial>": "VerletFinalIntegrateFunctor<0>",
    "MD_NS::Pack<Kokkos::Serial>::unpack": "Pack::unpack",
    "PairFunctor<PairCut<Serial>, 1, true> ~5pysjm": "PairFunctor<PairCut, 1, true> ~5pysjm",
    "Kokkos::View::initialization [x] via memset": "Kokkos::View::initialization [x] via memset",
}


def test_what_the_rows_share_is_dropped():
    assert shown(KERNELS) == (KERNELS, ["Kokkos::Serial", "MD_NS::"])


@pytest.mark.parametrize(
    "names",
    [
        [f"heat::{name}<double>" for name in ("Diffuse", "Advect", "Sum")],
        [f"aten::{name}" for name in ("mm", "add", "_scaled_dot_product_efficient_attention_backward")],
        [f"a_long_namespace_of_the_application::{name}<double>" for name in ("Diffuse", "Advect")],
        [*(f"a_long_namespace_of_the_application::{name}<int>" for name in ("Diffuse", "Advect", "Sum")), "Sum<int>"],
    ],
    ids=["short", "no C++ templates", "too few", "it tells two rows apart"],
)
def test_names_that_stay(names):
    assert shown(names) == ({name: name for name in names}, [])


def test_a_cut_spares_the_word_that_tells_names_apart():
    names = [f"HydroSolverReconstruct{side}StatesAlongThePencilFunctor" for side in ("Left", "Right")]
    left, right, short = shown_within([*names, "short"], 32).values()
    assert re.fullmatch(r"Hydro.*Left.*Functor", left) and "Right" in right and short == "short"
    assert max(len(left), len(right)) <= 32


@pytest.mark.parametrize("width", [None, 30, 10])
def test_what_is_shown_leads_back_to_its_name(width):
    for name, text in shown_within(KERNELS, width).items():
        assert meant(text, KERNELS) == {name}
        assert not re.search(r"[@,\[\]/+]", pattern(text))  # ncu's own signs


def test_a_part_of_what_is_shown_selects_too():
    assert len(meant("Mesh/TagMesh_poisson", KERNELS)) == 2 and not meant("Mesh/TagMesh_fft", KERNELS)


_PIECES = ["NS::", "Kokkos::Cuda", "Alpha", "beta_", "Gamma", "1", "10", "<", ">", ", ", "/", ".", " ", "é", "\n", "["]


@given(
    names=st.lists(st.lists(st.sampled_from(_PIECES), min_size=1, max_size=20).map("".join), max_size=8, unique=True),
    width=st.integers(0, 50),
)
def test_any_names_stay_apart_and_can_be_found(names, width):
    texts = shown_within(names, width)
    assert len(set(texts.values())) == len(names)
    assert all(len(text) <= len(name) and name in meant(text, names) for name, text in texts.items())
