"""What users install, built as they build it and run outside the checkout."""

import importlib.metadata
import re
import sys
import zipfile
from pathlib import Path

import pytest

from nvtxbridge import _native
from support import ROOT, cli, need_module, need_path, need_program, run, script
from support.native import cmake


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    need_module("build")
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--sdist", "--outdir", folder, ROOT)
    return next(folder.glob("*.tar.gz"))


def wheel_from(sdist, *options, env=None):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-cache-dir", "-w", "wheels", *options, sdist, env=env)
    return next(Path("wheels").glob("*.whl")).absolute()


def installed(requirement):
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    run(sys.executable, "-m", "pip", "--python", "venv/bin/python", "install", "--no-compile", requirement)
    return Path("venv/bin").absolute()


def assert_does_the_main_job(programs, kokkos_34):
    assert re.search(r"heat::Diffuse +for +20 ", run(programs / "nvtxbridge", "record", kokkos_34 / "heat").stderr)
    app = script("import nvtxbridge\nwith nvtxbridge.region('mine'): print(nvtxbridge.install())")
    done = run(programs / "nvtxbridge", "record", programs / "python", app)
    assert done.stdout == "('kokkos',)\n" and len(done.stderr.strip().splitlines()) == 3
    assert "<title>" in run(programs / "nvtxbridge", "report", "nvtxbridge-out", "--format=html").stdout
    assert run(programs / "nvtxbridge", "path").stdout.startswith(str(programs.parent))


def test_a_wheel_from_the_sdist(sdist, kokkos_34):
    wheel = wheel_from(sdist, "-Ccmake.define.NVTXBRIDGE_WERROR=ON")
    assert {"nvtxbridge/py.typed", "nvtxbridge/connectors/cupy.py"} <= set(zipfile.ZipFile(wheel).namelist())
    assert_does_the_main_job(installed(wheel), kokkos_34)


def test_an_install_from_a_git_url(kokkos_34):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    assert_does_the_main_job(installed(f"git+{ROOT.as_uri()}"), kokkos_34)


def test_a_wheel_for_glibc_2_28_passes_auditwheel(sdist, kokkos_34):
    need_module("auditwheel")
    wheel = wheel_from(sdist, env={"CC": need_path("NVTXBRIDGE_TEST_OLD_GLIBC_CC")})
    run(sys.executable, "-m", "auditwheel", "repair", "--plat", "manylinux_2_28_x86_64", "-w", "repaired", wheel)
    repaired = next(Path("repaired").glob("*manylinux_2_28*.whl")).absolute()
    assert sum("libnvtxbridge" in name for name in zipfile.ZipFile(repaired).namelist()) == 1
    assert_does_the_main_job(installed(repaired), kokkos_34)


def test_without_a_compiler_the_package_still_installs(sdist):
    programs = installed(wheel_from(sdist, env={"CC": "/bin/false"}))
    assert "libnvtxbridge.so is missing" in run(programs / "nvtxbridge", "record", "true", status=2).stderr
    assert "step" in run(programs / "nvtxbridge", "report", ROOT / "tests/data/version1.nvtxrec").stdout


def test_cmake_installs_the_library_alone():
    cmake("-S", ROOT, "-B", "build", f"-DPython_EXECUTABLE={sys.executable}")
    cmake("--build", "build", "--parallel", 2)
    cmake("--install", "build", "--prefix", "prefix")
    assert [file.name for file in Path("prefix").rglob("*") if file.is_file()] == ["libnvtxbridge.so"]


def test_the_library_needs_only_libc_and_exports_only_its_api():
    library = _native.library_path()
    needed = re.findall(r"NEEDED.*\[(\w+)", run(need_program("readelf"), "-d", library).stdout)
    assert "libc" in needed and set(needed) <= {"libc", "ld", "libdl", "libpthread"}
    exported = [line.split()[-1] for line in run("nm", "-D", "--defined-only", library).stdout.splitlines()]
    declared = re.findall(r"(nvtxbridge_\w+)\(", (ROOT / "c/nvtxbridge.h").read_text())
    callbacks = [name for name in exported if name.startswith("kokkosp_")]
    assert len(callbacks) == 28 and set(exported) == {*declared, *callbacks, "xptiTraceInit", "xptiTraceFinish"}


def test_version():
    version = importlib.metadata.version("nvtxbridge")
    assert cli("--version").stdout == f"nvtxbridge {version}\n"
    assert _native.ffi.string(_native.lib.nvtxbridge_version()).decode() == version


def test_completion_in_bash():
    Path("completion.sh").write_text(cli("completion", "bash").stdout)
    complete = """source completion.sh; function=$(complete -p nvtxbridge | grep -o '_shtab[a-z_]*')
        COMP_WORDS=(nvtxbridge "$@"); COMP_CWORD=$#; $function; echo "${COMPREPLY[@]}" """
    for words, expected in (
        (["dem"], "demangle"),
        (["ncu", "--ker"], "--kernel"),
        (["report", "--format", "h"], "html"),
    ):
        assert run(need_program("bash"), "-c", complete, "bash", *words).stdout.split() == [expected]
