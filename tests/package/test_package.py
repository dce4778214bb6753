"""What users install, built as they build it and run outside the checkout."""

import importlib.metadata
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from nvtxbridge import _native
from nvtxbridge.report import load
from support import (
    EXAMPLES,
    PROGRAMS,
    ROOT,
    cli,
    complaints,
    counts,
    need_module,
    need_path,
    need_program,
    run,
    script,
)
from support.native import cmake


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    need_module("build")
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--sdist", "--outdir", folder, ROOT)
    return next(folder.glob("*.tar.gz"))


@pytest.fixture(scope="module")
def wheel(sdist, tmp_path_factory):
    return wheel_from(sdist, "-Ccmake.define.NVTXBRIDGE_WERROR=ON", folder=tmp_path_factory.mktemp("wheel"))


def wheel_from(sdist, *options, env=None, folder="wheels"):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-cache-dir", "-w", folder, *options, sdist, env=env)
    return next(Path(folder).glob("*.whl")).absolute()


def installed(requirement):
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    run(sys.executable, "-m", "pip", "--python", "venv/bin/python", "install", "--no-compile", requirement)
    return Path("venv/bin").absolute()


def assert_does_the_main_job(programs, kokkos_34):
    assert re.search(
        r"(?s)to 20 of heat::Diffuse.*heat::Diffuse +for ",
        run(programs / "nvtxbridge", "record", kokkos_34 / "heat").stderr,
    )
    app = script("import nvtxbridge\nwith nvtxbridge.region('mine'): print(nvtxbridge.install())")
    done = run(programs / "nvtxbridge", "record", programs / "python", app)
    assert done.stdout == "('kokkos',)\n" and len(complaints(done.stderr)) == 1
    assert re.search(r"mine +region +1 .* app.py:2", done.stderr)
    assert "<title>" in run(programs / "nvtxbridge", "report", "nvtxbridge-out", "--format=html").stdout
    assert run(programs / "nvtxbridge", "path").stdout.startswith(str(programs.parent))
    include = Path(run(programs / "nvtxbridge", "path", "--include").stdout.strip())
    assert include.is_relative_to(programs.parent) and (include / "nvtxbridge/device.h").exists()


def test_a_wheel_from_the_sdist(wheel, kokkos_34):
    assert {"nvtxbridge/py.typed", "nvtxbridge/connectors/cupy.py"} <= set(zipfile.ZipFile(wheel).namelist())
    programs = installed(wheel)
    assert_does_the_main_job(programs, kokkos_34)
    show = [programs / "python", "-c", "import sys; print(*{name.partition('.')[0] for name in sys.modules})"]
    added = set(run(programs / "nvtxbridge", "record", *show).stdout.split()) - set(run(*show).stdout.split())
    assert added <= {"__future__", "atexit", "importlib", "nvtxbridge", "sitecustomize", "warnings"}


def tool_install(installer, requirement):
    """Returns the launcher."""
    need_module(installer)
    tools, programs = Path("tools").absolute(), Path("bin").absolute()
    env = {"PIPX_HOME": tools, "PIPX_BIN_DIR": programs, "PIPX_MAN_DIR": "man"}
    env |= {"UV_TOOL_DIR": tools, "UV_TOOL_BIN_DIR": programs}
    verb = ["install"] if installer == "pipx" else ["tool", "install"]
    run(sys.executable, "-m", installer, *verb, "--python", sys.executable, requirement, env=env)
    return programs / "nvtxbridge"


def environment_with_a_framework(python, folder):
    """Only the example's toy framework and its plugin, which needs pluggy."""
    run(python, "-m", "venv", "--without-pip", folder)
    (site,) = Path(folder).glob("lib/*/site-packages")
    shutil.copytree(EXAMPLES / "connector_plugin", site, dirs_exist_ok=True)
    (site / "toy-1.dist-info").mkdir()
    script("[nvtxbridge]\ntoy = nvtxbridge_toylib", site / "toy-1.dist-info/entry_points.txt")
    return Path(folder, "bin/python").absolute()


ISOLATED = """
    import importlib.metadata, importlib.util, sys, toylib
    toylib.Kernel("toy_saxpy")([1.0])
    print(sys.path, sorted(str(found.locate_file("")) for found in importlib.metadata.distributions()))
    for name in ("pluggy", "cffi", "_cffi_backend", "numpy", "rich", "nvtx"):
        print(name in sys.modules, importlib.util.find_spec(name) and importlib.import_module(name).__file__)
    if "cffi" in sys.modules:
        print(sys.modules["pluggy"].__version__, sys.modules["cffi"].FFI().new("int *", 7)[0])
    toylib.Kernel("toy_dot")([1.0])
"""


@pytest.mark.parametrize("installer", ["pipx", "uv"])
def test_an_isolated_install_marks_another_environment_and_shows_it_nothing_else(wheel, installer):
    launcher, app = tool_install(installer, wheel), script(ISOLATED)
    other = environment_with_a_framework(sys.executable, "other")
    for has_its_own in (False, True):
        if has_its_own:  # uv links both environments' cffi to one file, which is then loaded under two names
            run(sys.executable, "-m", "uv", "pip", "install", "--python", other, "cffi", "pluggy==1.0.0")
        done = run(launcher, "record", "-o", folder := f"out{has_its_own}", other, app)
        assert done.stdout == run(other, app).stdout and ("1.0.0 7" in done.stdout) == has_its_own
        assert counts(load(folder)) == {"saxpy": 1, "dot": 1} and not load(folder).notes


def test_a_python_that_cannot_borrow_the_install_gets_the_command_that_works(sdist):
    launcher, app = tool_install("uv", sdist), script(ISOLATED)
    other = environment_with_a_framework(need_path("NVTXBRIDGE_TEST_FREE_THREADED"), "other python")
    done = run(launcher, "record", "-o", "out", other, app)
    assert done.stdout == run(other, app).stdout and "launched nothing" not in done.stderr
    command = complaints(done.stderr)[0].partition("Run: ")[2]
    assert sdist.name in command and [command in loss for loss in load("out").losses] == [True]
    run("sh", "-c", command)

    # That Python is free-threaded, and nothing that the bridge loads may switch the GIL on.
    program = """
        import multiprocessing.pool, sys, nvtxbridge, toylib
        with nvtxbridge.profile() as block, nvtxbridge.region("solve", color="red"):
            toylib.Kernel("toy_saxpy")([1.0])
        print(sorted(row.name for row in block.report.rows), bool(str(block)), sys._is_gil_enabled())
    """
    done = run(launcher, "record", "-o", "out", other, script(program))
    assert done.stdout == "['saxpy', 'solve'] True False\n" and "GIL" not in done.stderr
    assert run(other, PROGRAMS / "threaded_calls.py").stdout == "ok False\n"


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


def test_cmake_installs_the_library_and_the_header_alone():
    cmake("-S", ROOT, "-B", "build", f"-DPython_EXECUTABLE={sys.executable}")
    cmake("--build", "build", "--parallel", 2)
    cmake("--install", "build", "--prefix", "prefix")
    assert {file.name for file in Path("prefix").rglob("*") if file.is_file()} == {"libnvtxbridge.so", "device.h"}
    assert Path("prefix/include/nvtxbridge/device.h").exists()


def test_the_library_needs_only_libc_and_exports_only_its_api():
    library = _native.library_path()
    needed = re.findall(r"NEEDED.*\[(\w+)", run(need_program("readelf"), "-d", library).stdout)
    assert "libc" in needed and set(needed) <= {"libc", "ld", "libdl", "libpthread"}
    exported = [line.split()[-1] for line in run("nm", "-D", "--defined-only", library).stdout.splitlines()]
    declared = re.findall(r"(nvtxbridge_\w+)\(", (ROOT / "c/nvtxbridge.h").read_text())
    callbacks = [name for name in exported if name.startswith("kokkosp_")]
    others = ["xptiTraceInit", "xptiTraceFinish", "nvtxbridge_device_v1"]
    assert len(callbacks) == 28 and set(exported) == {*declared, *callbacks, *others}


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
