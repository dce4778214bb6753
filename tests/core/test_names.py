import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nvtxbridge import _native
from support import PROGRAMS, cli, need_program, run

HASH = r" ~[0-9a-z]{6}"
LONG = "a_rather_long_namespace::another_long_namespace::and_a_third_one"


def name(label, mode="short"):
    return _native.name_of(label.encode(), mode).decode()


@pytest.mark.parametrize(
    "label",
    [
        *[
            "i",
            "d",
            "Sa",
            "Pv",
            "2D",
            "3rd",
            "7point",
            "4grid",
            "3Foo",
            "2Dx/2Dy",
            "N2O",
            "N2O5E",
            "Zone",
            "Z4",
            "_Z",
            "_Zeta",
        ],
        *[
            "",
            "St4ge",
            "Δp über 3",
            "x/y, z@w [0]",
            "<lambda>",
            "outer.<locals>.<lambda>",
            "$_1",
            "{anonymous}",
            "a < b > c",
        ],
        "solver::Stencil<float, 2>/solver::Interior",
        "triton_red_fused__to_copy_add_mean_mul_pow_rsqrt_view_0",
        "cpp_fused_ is what the names of Inductor's kernels for the CPU begin with_1",
        "ParallelFor<double, 3>",
        "Tpetra::unpack(remote rows)",
        "phase two: exchange the halo cells with every neighbour, then wait for all of the messages to arrive",
        f"{LONG}::a_fourth_one::written_by_hand",
        "one_identifier_that_a_person_chose_" * 4,
        f"Kokkos::View::initialization [{LONG}] via memset",
        f"{LONG}::unpack(remote rows, local columns)",
        f"{LONG}::interpolate(coarse, fine, weights)",
        f"second {LONG}::interpolate<3>(coarse, fine)",
        "__nv_static_is_what_I_call__Zone",
    ],
)
def test_a_persons_label_stays(label):
    assert name(label) == name(label, "full") == label


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("7Advance", "Advance"),
        ("4axpyIdE", "axpy<double>"),
        ("N4mesh6SmoothIfLi2EEE/3Tag", "mesh::Smooth<float, 2>/Tag"),
        ("1F/N4mesh4EdgeE", "F/mesh::Edge"),
        ("_Z5scaleIdEvPT_", "void scale<double>(double*)"),
        ("7functor/3Tag", "functor/Tag"),
        ("_ZTS1K", "K"),
    ],
)
def test_a_short_name_is_only_demangled(label, expected):
    assert name(label) == expected and name(label, "raw") == label


SHORTENED = [
    ("Z5solveiEUliE1_", "solve::lambda#3"),
    ("ZN3app4Grid6refineEvEUliE_/N3app4FineE", "Grid::refine::lambda#1/Fine"),
    ("N3app12_GLOBAL__N_14FluxE", "app::Flux"),
    ("Z4mainE3$_2", "main::lambda#2"),
    ("_ZTSZZ3runvENKUlRN4sycl3_V17handlerEE0_clES2_EUlvE_", "run::lambda#2::lambda#1"),
    ("_ZTSN4sycl3_V16detail19__pf_kernel_wrapperIN3app4FillEEE", "app::Fill"),
    (
        "_ZN6Kokkos4Impl33cuda_parallel_launch_local_memoryINS0_11ParallelForIN3app4PushENS_11RangePolicyIJNS_4CudaENS3_4IonsEEEES6_EEEEvT_",
        "app::Push/Ions",
    ),
    ("app::Grid<double>::refine(int) const::<lambda(int)>", "Grid::refine::lambda"),
    ("app::Step::operator()(int) const::<lambda(auto:1&)> mutable", "Step::operator()::lambda"),
    ("app::operator<<(A&, int)::<lambda(int)>", "app::operator<<::lambda"),
    ("(lambda at /src/a,b (copy)/solver.cpp:41:7)", "lambda@solver.cpp:41"),
    ("app::Loop<(lambda at solver.cpp:41:7), (2 > 1)>", "Loop<lambda@solver.cpp:41>"),
    ("solve(int)::'lambda0'(int)", "solve::lambda#2"),
    ("solve(T) [with T = double]::<lambda(int)>", "solve::lambda"),
    ("solve::<lambda_7>", "solve::lambda#7"),
    ("solve(int)::[lambda(int) (instance 3)]", "solve::lambda#3"),
    ("(anonymous namespace)::Sweep<3>", "Sweep<3>"),
    ("__nv_dl_wrapper_t<__nv_dl_tag<void (app::Grid::*)(int), &app::Grid::refine, 2u>, int>", "Grid::refine::lambda#2"),
    (
        "app::Loop<__nv_hdl_wrapper_t<false, true, false, __nv_dl_tag<void (*)(), &(void fill<int>()), 1u>, void (int)> >",
        "Loop<fill::lambda#1>",
    ),
    (
        "Kokkos::Impl::CombinedFunctorReducer<app::Norm<float>, Kokkos::Impl::FunctorAnalysis<app::Norm<float> >::Reducer, void>",
        "Norm<float>",
    ),
    (f"{LONG}::Gather<{LONG}::Cell, double, 4>/{LONG}::Boundary", "Gather<Cell, double, 4>/Boundary"),
    (f"{LONG}::Outer<int, {LONG}::Middle<{LONG}::advect(int)::<lambda(int)> > >", "Outer<Middle<advect::lambda>>"),
    ("_ZN6pkgmod5outer12_3clocals_3e8layer_10B2v7B4cw51Ef", "pkgmod.outer.<locals>.layer_10"),
    (f"thrust::agent<thrust::{LONG}<thrust::transform_f<float*, Saxpy, thrust::always>, long>, long>", "agent<Saxpy>"),
    (
        "Kokkos::Impl::FunctorWrapperRangePolicyParallelFor<Kokkos::Impl::SYCLFunctionWrapper<app::Axpy, 1>, P>",
        "app::Axpy",
    ),
    (
        "void amrex::launch_global<amrex::ParallelFor<Castro::construct_ctu_hydro_source()::{lambda()#3}>()::{lambda()#1}>()",
        "launch_global<construct_ctu_hydro_source::lambda#3>",
    ),
    (
        "triton_per_fused__to_copy__unsafe_view_add_div_embedding_embedding_dense_backward_expand_mul_pow_sum_view_12",
        "triton_per_fused_embedding_dense_backward_sum_12",
    ),
    (
        "compile cpp_fused_add_native_layer_norm_native_layer_norm_backward_sum_view_2",
        "compile cpp_fused_add_layer_norm_backward_sum_2",
    ),
    (
        "triton_poi_fused__to_copy__unsafe_view_clone_expand_transpose_unsqueeze_view_14",
        "triton_poi_fused_to_copy_unsafe_view_clone_14",
    ),
    ("_ZN8__main__11step__ce_94B3v12B4cw51Ef", "step_Δ"),
]


@pytest.mark.parametrize(("label", "stem"), SHORTENED)
def test_what_a_person_looks_for_is_kept(label, stem):
    assert re.fullmatch(re.escape(stem) + HASH, name(label))


NESTED = "::{lambda()#2}::operator()() const::{lambda()#4}::operator()() const::{lambda(float)#1}"
# Each case stands for a way to lose the word that tells two kernels apart.
TOLD_APART = {
    "a functor inside another": (
        "N7weather7physics19ElementwiseLauncherILi4ENS0_8PairwiseIfffNS0_5TimesIfEEEESt5arrayIPcLm3EEEE",
        "ElementwiseLauncher<4, Pairwise<Times>>",
    ),
    "among number types and plumbing": (
        f"void {LONG}::each<lib::CellMetadata<2>, lib::Zip<lib::BFloat16, lib::Float8_e4m3fn, lib::Blend<lib::Half> >,"
        " lib::OffsetCalculator<3>, lib::Mesh*, lib::LoadWithoutCast>(int)",
        "each<Zip<Blend>>",
    ),
    "a functor behind a launcher's lambda": (
        "void lib::each<128, lib::run<lib::Binary<float, lib::Times<float> > >(lib::Iter&)::{lambda(int)#1}>(int)",
        "each<run<Binary<Times>>::lambda#1>",
    ),
    "the same without room for the lambda": (
        "void lib::elementwise_kernel<lib::run_without_any_conversion<lib::CompareWithToleranceFunctor<float> >(int)"
        "::{lambda(int)#1}>(int)",
        "elementwise_kernel<CompareWithToleranceFunctor>",
    ),
    "a functor given to a call operator": (
        "void lib::each<8, void lib::Scatter<float>::operator ()<lib::Add>(const T1 &)::[lambda(int) (instance 1)]>(T2)",
        "each<Scatter::operator ()<Add>::lambda#1>",
    ),
    "a library's operator": (
        "void cub::detail::ReduceKernel<cub::policy_hub<float, cuda::maximum<float> >::Policy900, float*, int,"
        " cuda::maximum<float>, cub::GridEvenShareState<int>, cuda::std::identity>(float*)",
        "ReduceKernel<maximum>",
    ),
    "a functor that only its scope names": (
        f"void cub::static_kernel<cub::{LONG}::policy_500_t, long, thrust::fill::functor<thrust::device_ptr<float> > >()",
        "static_kernel<fill::functor>",
    ),
    "a value in a lambda's function": ("ZN7weather7physics5sweepILi1EEEvvEUliE_", "physics::sweep<1>::lambda#1"),
    "a class in a lambda's function": (
        "app::sweep<double, app::Upwind>()::<lambda(int)>",
        "app::sweep<Upwind>::lambda",
    ),
    "a value in a lambda's class": ("app::Grid<3>::refine()::<lambda(int)>", "Grid<3>::refine::lambda"),
    "nested lambdas": (
        "_ZN3app3lib31vectorised_pointwise_dispatcherILi4EZZZNS0_21smooth_velocity_fieldEvENKUlvE0_clEvENKUlvE0_clEvEUlfE_EEvT0_",
        "vectorised_pointwise_dispatcher<smooth_velocity_field::lambda#2.2.1>",
    ),
    "a long function": (
        f"void vectorised_pointwise_dispatcher<smooth_the_velocity_field_at_the_walls(){NESTED}>()",
        "vectoris..spatcher<smooth_the_velocity_field_at_the_walls::lambda#2.4.1>",
    ),
    "a longer function": (
        f"void vectorised_pointwise_dispatcher<smooth_the_velocity_field_at_the_walls_of_the_channel(){NESTED}>()",
        "smooth_the_velocity_field_at_the_walls_of_the_channel::lambda#2.4.1",
    ),
    "a long class": (
        "void lib::Kernel2<lib_80_tensorop_bf16_s16816gemm_relu_bf16_128x64_64x4_nn_align8_split>(T1::Params)",
        "lib_80_tensorop_bf16_s16816gemm_relu_bf16_128x64_64x4_nn_align8_split",
    ),
    "Nsight's call operator": (
        "void each<step(int)::[lambda() (instance 2)]::operator ()() const::[lambda(float) (instance 1)]>(T1)",
        "each<step::lambda#2::lambda#1>",
    ),
    "Nsight's return type in an argument": (
        "void each<(int)4, void app::step<float>(T1)::[lambda(float) (instance 1)]>(T2)",
        "each<step::lambda#1>",
    ),
    "a return type": (
        "std::enable_if<!T2, void>::type numerics::dense::matvec<double, (bool)0, numerics::dense::Params<double, int>>(T3)",
        "matvec<double, 0, Params<double, int>>",
    ),
    "no return type": (
        "geometry::bounds(int, geometry::vec<3u, float> const*, int const*, geometry::vec<3u, float>*)",
        "geometry::bounds",
    ),
    "a declaration past the length limit": (
        "void lib::Launch<lib::Gemm<" + "lib::Shape<128, 64>, " * 900,
        "lib::Launch<Gemm>",
    ),
    "a kernel called kernel": (
        "void internal::gemvx::kernel<int, double, double, double, false, false, 8, Params<int, Strided<double>>>(int)",
        "gemvx::kernel<false, false, 8>",
    ),
    "a tag inside the functor": (
        "Kokkos::Impl::ParallelFor<Kokkos::Impl::Init<app::Cell>,"
        " Kokkos::RangePolicy<Kokkos::Impl::Init<app::Cell>::ZeroTag>, Kokkos::Cuda>",
        "Init<Cell>/Init::ZeroTag",
    ),
    "a tag without namespaces": ("ParallelFor<Pair<Cuda>, RangePolicy<Cuda, TagForce>, Cuda>", "Pair<Cuda>/TagForce"),
    "a graph's node": ("ParallelFor<app::Push, RangePolicy<Cuda, IsGraphKernelTag>, Cuda>", "app::Push"),
    "a graph's node with a tag": ("ParallelFor<Push, RangePolicy<IsGraphKernelTag, TagIons>, Cuda>", "Push/TagIons"),
    "a const lambda": ("const app::step()::<lambda(int)>", "app::step::lambda"),
    "nvcc's static prefix": ("__nv_static_10__8_tmpxft_0_unit__Z4stepIZ4mainEUliE_EvT_", "step<main::lambda#1>"),
}


@pytest.mark.parametrize(("label", "stem"), TOLD_APART.values(), ids=TOLD_APART)
def test_the_word_that_tells_kernels_apart_is_kept(label, stem):
    assert re.fullmatch(re.escape(stem) + HASH, name(label))


@pytest.mark.parametrize(
    ("label", "stem"),
    [
        (
            f"void {LONG}::each<4, lib::Fill<float>, std::array<char*, 1ul> >(int)",
            "each<4, Fill<float>, array<char*, 1ul>>",
        ),
        (
            "void lib::Kernel2<lib_80_tensorop_s1688gemm_64x64_32x6_nt_align4>(T1::Params, int, int)",
            "Kernel2<lib_80_tensorop_s1688gemm_64x64_32x6_nt_align4>",
        ),
        (f"{LONG}::Loop<app::apply<Kokkos::OpenMP, lib::Half, app::Mesh*>()::<lambda(int)> >", "Loop<apply::lambda>"),
        (
            f"{LONG}::search_in_every_work_group_of_the_whole_device_krn<lib::Maximum<float>, sycl::minimum<long>, true, true>",
            "search_in_every_work_group_of_the_whole_device_krn<Maximum>",
        ),
    ],
)
def test_a_name_that_has_its_word_gains_no_other(label, stem):
    assert re.fullmatch(re.escape(stem) + HASH, name(label))


def test_the_hash_never_changes():
    assert name("Z4mainEUliE0_") == "main::lambda#2 ~ul87w5"
    assert name("ZN7weather7physics5sweepILi1EEEvvEUliE_").endswith(" ~ymyuud")


def test_a_kernels_full_name_is_free_of_what_differs_between_builds():
    for symbol in ("_ZN20_GLOBAL__N__{}4stepEPf", "__nv_static_10__{}_unit__Z4stepPf"):
        (full,) = {name(symbol.format(build), "full") for build in ("b4f6f56c", "0a1b2c3d")}
        assert full.endswith("step(float*)")


@pytest.mark.parametrize(
    ("label", "start"),
    [
        ("N3app6solver6GatherI" + "N3app4CellIdEE" * 100 + "EE", "app::solver::Gather<Cell>"),
        ("_ZN3app6launchITk8FloatingfQ5ValidIT_EEEvS1_", "app::launch"),
        (
            "_ZTSN4sycl3_V16detail6KernelIJ" + "NS0_5rangeILi1EEE" * 70 + "ZN3app4Heat4stepEvEUliE_EEE",
            "Kernel<step::lambda>",
        ),
    ],
    ids=["too long", "C++20", "too long, in SYCL's wrapper"],
)
def test_a_refused_name_keeps_its_leading_identifiers(label, start):
    assert name(label).startswith(start) and len(name(label)) <= 80 and name(label, "full") == label


def assert_no_two_share_a_name(labels):
    meanings = {}
    for label in labels:
        assert meanings.setdefault(name(label), name(label, "full")) == name(label, "full")


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_names_straight_from_a_compiler(compiler):
    run(need_program(compiler), "-std=c++17", PROGRAMS / "type_names.cpp", "-o", "type_names")
    lines = [line.split("\t") for line in run("./type_names").stdout.splitlines()]
    assert len(lines) > 20
    for words, label in lines:
        short = name(label)
        is_only_a_place = "(lambda at" in label  # Clang prints no function for a lambda
        assert len(short.encode()) <= 80, label
        assert all(word in short for word in (["lambda@type_names.cpp"] if is_only_a_place else words.split())), (
            label,
            short,
        )
    assert_no_two_share_a_name([label for _, label in lines])


def test_every_symbol_of_the_cpp_library():
    library = run(need_program("g++"), "-print-file-name=libstdc++.so").stdout.strip()
    symbols = {line.split()[-1].partition("@")[0] for line in run("nm", "-D", library).stdout.splitlines()}
    names = {symbol: name(symbol) for symbol in symbols if symbol.startswith("_ZN")}
    assert len(names) > 3000 and max(map(len, names.values())) <= 80
    assert_no_two_share_a_name(names)
    assert not [
        symbol for symbol, short in names.items() if short.startswith("_ZN") and "E" in short and len(symbol) > 32
    ]


_IDENTIFIER = st.from_regex(r"[A-Z][a-z]{3,14}", fullmatch=True)
_TYPE = st.recursive(
    st.sampled_from(["double", "unsigned long", "const char*", "3", "void (*)(int, float&)", "Kokkos::View<double**>"]),
    lambda inner: st.builds(
        lambda scope, head, rest: f"{scope}::{head}<{', '.join(rest)} >",
        _IDENTIFIER,
        _IDENTIFIER,
        st.lists(inner, min_size=1, max_size=5),
    ),
    max_leaves=40,
)


@settings(max_examples=300)
@given(
    functor=_IDENTIFIER,
    function=_IDENTIFIER,
    tag=_IDENTIFIER,
    noise=st.lists(_TYPE, min_size=2, max_size=2, unique=True),
    ordinal=st.integers(1, 99),
)
def test_functor_function_ordinal_and_tag_survive_any_arguments(functor, function, tag, noise, ordinal):
    labels = [
        f"{LONG}::{functor}<{one}, app::{function}<{one} >({one})::{{lambda({one})#{ordinal}}}>/{LONG}::{tag}"
        for one in noise
    ]
    first, second = map(name, labels)
    assert re.fullmatch(re.escape(f"{functor}<{function}::lambda#{ordinal}>/{tag}") + HASH, first)
    assert first != second and name(first) == first


@settings(max_examples=500)
@given(label=st.one_of(st.binary(max_size=300), st.text("NZEIS_14abUlv/<>():{}#, é", max_size=200).map(str.encode)))
def test_any_label_stays_or_becomes_short(label):
    label = label.replace(b"\0", b"")
    short = _native.name_of(label)
    assert short == label or 0 < len(short) <= 80


def test_the_command_takes_arguments_or_lines():
    assert cli("demangle", "7Advance", "2nd").stdout == "Advance\n2nd\n"
    assert cli("demangle", input="\ufeff7Advance\r\n\n\udcff\nlast").stdout == "Advance\n\n\udcff\nlast\n"
    assert cli("demangle", "--names", "full", "Z4mainEUliE_").stdout == "main::{lambda(int)#1}\n"
