import json
import sys
from pathlib import Path

import pytest

from nvtxbridge.nsight import doctor
from support import assert_one_line, cli, executable, need_module, run, script


def parts(*arguments, **options):
    return {part["name"]: part for part in json.loads(cli("doctor", "--json", *arguments, **options).stdout)["parts"]}


def test_it_proves_the_chain_whatever_the_users_settings(nsys, kokkos_34):
    found = parts(kokkos_34 / "heat", env={"NVTXBRIDGE_EVENTS": "for"})
    assert {found[name]["status"] for name in ("nsys", "nsys importer", "a range through nsys", "C++ compiler")} == {
        "ok"
    }
    assert found["Kokkos in heat"]["version"] == "reads KOKKOS_PROFILE_LIBRARY"
    optional = {"CUDA toolkit", "nvcc", "CUPTI", "NVBit", "CMake", "cupy", "numba", "dpctl", "triton"}
    optional |= {"torch", "jax", "warp", "cuda.core"}
    assert optional <= {name for name, part in found.items() if part["optional"]} and not found["driver"]["optional"]


def test_each_fault_has_its_remedy():
    old = executable("install/target-linux-x64/nsys", "echo version 2022.1.3")
    executable("install/host-linux-x64/QdstrmImporter", "echo x: libdw.so.1: cannot open shared object file; exit 127")
    text = " ".join(cli("doctor", env={"NVTXBRIDGE_NSYS": old, "NVTXBRIDGE_NCU": "absent"}, status=1).stdout.split())
    for remedy in (
        "2023.4 or later",
        "lacks libdw.so.1",
        "nsys made no report",
        "NVTXBRIDGE_NCU=absent does not exist",
    ):
        assert remedy in text


@pytest.mark.parametrize(
    ("setting", "capabilities", "status"),
    [(0, "0000", "ok"), (1, "0000", "fault"), (1, "000001ffffffffff", "ok"), (None, "0000", "skipped")],
)
def test_counter_permission(setting, capabilities, status):
    assert doctor.counter_permission(f"RmProfilingAdminOnly: {setting}", f"CapEff:\t{capabilities}").status == status


@pytest.mark.parametrize(
    ("ncu", "driver", "status"), [("2025.3.1", 12080, "fault"), ("2025.3.1", 13000, "ok"), ("2024.1", 13000, "ok")]
)
def test_whether_ncu_suits_the_driver(ncu, driver, status):
    assert doctor.ncu_suits_driver(ncu, driver).status == status


def test_it_inspects_the_python_that_it_is_given():
    run(sys.executable, "-m", "venv", "--without-pip", "other")
    (packages,) = Path("other/lib").glob("python*/site-packages")
    for folder, version in (("torch", "0.7"), ("cuda/bindings", "1.0")):
        (packages / folder).mkdir(parents=True)
        (packages / folder / "__init__.py").write_text("raise SystemExit('it was imported')")
        (about := packages / f"{folder.replace('/', '_')}-{version}.dist-info").mkdir()
        (about / "METADATA").write_text(f"Name: {folder.replace('/', '_')}\nVersion: {version}")
        (about / "top_level.txt").write_text(folder.partition("/")[0])  # Python 3.10 goes by this alone
        (about / "RECORD").write_text(f"{folder}/__init__.py,,")
    found = parts("other/bin/python")
    assert found["Python"]["status"] == "ok" and "other/bin/python" in found["Python"]["version"]
    assert [found[name]["version"] for name in ("torch", "numba", "cuda.core")] == ["0.7", "", ""]


def test_it_finds_a_toolkit_through_cuda_pathfinder(monkeypatch, tmp_path):
    """This needs functions that older versions of that package lack."""
    executable("cuda/bin/nvcc", "echo V13.0.1")
    Path("cuda/include").mkdir(), Path("cuda/lib").mkdir()
    for header in ("cuda_runtime.h", "cuda_runtime_api.h"):
        Path("cuda/include", header).write_text("#define CUDART_VERSION 13000")
    run("gcc", "-shared", "-xc", "/dev/null", "-o", "cuda/lib/libcupti.so.13")
    monkeypatch.setenv("PATH", "/nowhere")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "cuda/lib"))
    found = {part.name: part.status for part in doctor._build_parts()}
    assert [found[name] for name in ("CUDA toolkit", "nvcc", "CUPTI")] == ["ok"] * 3


def test_what_it_says_of_programs():
    need_module("peclet")
    import importlib.metadata

    (module,) = (file.locate() for file in importlib.metadata.files("peclet-dem") if file.name.startswith("_dem."))
    assert doctor.program_part(str(module)).version == "reads KOKKOS_TOOLS_LIBS"
    assert doctor.program_part("true").status == "missing"
    assert "script" in doctor.program_part(str(script("pass"))).remedy
    script('#include <cstdio>\nint main() { puts("Raised by Kokkos::initialize()"); }', "static.cpp")
    run("g++", "static.cpp", "-o", "static")
    assert "Kokkos_ENABLE_LIBDL" in doctor.program_part("static").remedy
    assert_one_line(cli("doctor", "absent", status=2), "absent")
