"""The search, on simulated installs of each layout and on the real conda one."""

import os
import shutil
import sys
from pathlib import Path

import pytest

import nvtxbridge
from nvtxbridge import _constants
from nvtxbridge.nsight import discovery, helper
from nvtxbridge.nsight.layouts import Machine
from support import assert_one_line, cli, executable, need_path, run


def tool(path, version="2025.1.0.0"):
    return executable(path, f"echo NVIDIA Nsight version {version}")


def search(name, environ=(), **machine):
    environ = {variable: str(value) for variable, value in dict(environ).items()}
    defaults = {"root": Path.cwd(), "python_prefix": "/none", "is_arm": False, "is_windows": False}
    return discovery.Search(name, Machine(environ, **defaults | machine))


def found(*arguments, **machine):
    return [str(install.path.relative_to(Path.cwd())) for install in search(*arguments, **machine).installs()]


SDK = "opt/nvidia/hpc_sdk/Linux_x86_64/24.7/profilers"


@pytest.mark.parametrize(
    ("name", "path", "how"),
    [
        ("nsys", "opt/nvidia/nsight-systems/2025.1.1/bin/nsys", "standard folder"),
        ("nsys", "opt/nvidia/nsight-systems-cli/2025.1.1/target-linux-x64/nsys", "standard folder"),
        ("ncu", "opt/nvidia/nsight-compute/2025.1.1/ncu", "standard folder"),
        ("nsys", "usr/local/cuda/bin/nsys", "CUDA toolkit"),
        ("nsys", "toolkit/nsight-systems-2024.2.3/bin/nsys", "CUDA toolkit"),
        ("nsys", "usr/local/cuda-12.4/NsightSystems-cli-2023.4.4/target-linux-x64/nsys", "standard folder"),
        ("ncu", "usr/local/cuda/bin/ncu", "CUDA toolkit"),
        ("ncu", "toolkit/nsight-compute-2024.1.1/ncu", "CUDA toolkit"),
        ("ncu", "conda/bin/ncu", "conda"),
        ("nsys", "conda/nsight-compute-2026.1.0/host/target-linux-x64/nsys", "inside ncu"),
        ("nsys", "opt/nvidia/nsight-compute/2025.3.1/host/target-linux-x64/nsys", "inside ncu"),
        ("nsys", f"{SDK}/Nsight_Systems/bin/nsys", "standard folder"),
        ("ncu", f"{SDK}/Nsight_Compute/ncu", "standard folder"),
        ("nsys-ui", "opt/nvidia/nsight-systems/2025.1.1/host-linux-x64/nsys-ui", "standard folder"),
        ("nsight-sys", "opt/nvidia/nsight-systems/2025.1.1/bin/nsys-ui", "standard folder"),
        ("nsys-ui", "usr/local/cuda/bin/nsight-sys", "CUDA toolkit"),
        (
            "nsight-compute",
            "opt/nvidia/nsight-compute/2025.1.1/host/linux-desktop-glibc_2_11_3-x64/ncu-ui",
            "standard folder",
        ),
    ],
)
def test_linux_layouts(name, path, how, tmp_path):
    file = tool(path)
    (install,) = search(name, {"CONDA_PREFIX": tmp_path / "conda", "CUDA_HOME": tmp_path / "toolkit"}).installs()
    assert (install.path, install.found_by) == (file, how)


def test_the_order(tmp_path):
    order = [
        "chosen/bin/nsys",
        "injector/nsys",
        "on path/nsys",
        "conda/bin/nsys",
        "usr/local/cuda/bin/nsys",
        "opt/nvidia/nsight-systems-cli/2024.10.1/bin/nsys",
        "opt/nvidia/nsight-systems/2024.9.1/bin/nsys",
        "elsewhere/host/target-linux-x64/nsys",
    ]
    for path in order:
        tool(path, path.split("/")[3] if path.startswith("opt") else "2023.4")
    (tmp_path / "on path/ncu").symlink_to(tool("elsewhere/ncu"))
    environ = {"NVTXBRIDGE_NSYS": tmp_path / "chosen", "LD_PRELOAD": f"libm.so.6 {tmp_path}/injector/libInjection.so"}
    assert found("nsys", environ | {"PATH": f":/none:{tmp_path}/on path", "CONDA_PREFIX": tmp_path / "conda"}) == order


def test_one_profiler_does_not_pass_for_the_other(nsys, ncu):
    assert_one_line(cli("which", "nsys", env={"NVTXBRIDGE_NSYS": ncu}, status=2), "is Nsight Compute, not nsys")
    assert_one_line(cli("which", "ncu", env={"NVTXBRIDGE_NCU": nsys}, status=2), "is Nsight Systems, not ncu")


def test_a_tool_counts_only_if_it_runs(tmp_path, monkeypatch):
    def impatient_with_one(command, timeout, run_helper=helper.run):
        return run_helper(command, timeout / 20 if "hangs" in str(command[0]) else timeout)

    monkeypatch.setattr(helper, "run", impatient_with_one)
    executable("wrapper/nsys", "echo Error: Nsight Systems 2023.4.4 has not been installed")
    executable("hangs/nsys", "sleep 6000 & wait")
    tool("unmarked/nsys").chmod(0o644)
    tool("works/nsys")
    looking = search(
        "nsys", {"PATH": ":".join(f"{tmp_path}/{name}" for name in ("wrapper", "hangs", "unmarked", "works"))}
    )
    assert [install.path.parent.name for install in looking.installs()] == ["works"]
    for reason, words in zip(looking.rejected, ["not been installed", "no answer", "Permission"], strict=True):
        assert words in reason
    with pytest.raises(nvtxbridge.Error, match=r"NVTXBRIDGE_NSYS=.*no answer within"):
        found("nsys", {"NVTXBRIDGE_NSYS": tmp_path / "hangs"})


class TestWindows:
    BASE = "Program Files/NVIDIA Corporation"

    def found(self, name, environ=(), **machine):
        environ = {"PROGRAMFILES": str(Path.cwd() / "Program Files").replace("/", "\\"), **dict(environ)}
        return found(name, environ, is_windows=True, **machine)

    @pytest.mark.parametrize(
        ("name", "path"),
        [
            ("nsys", "Nsight Systems 2025.1.1/target-windows-x64/nsys.exe"),
            ("nsys-ui", "Nsight Systems 2025.1.1/host-windows-x64/nsys-ui.exe"),
            ("ncu", "Nsight Compute 2025.1.1/ncu.bat"),
            ("ncu", "Nsight Compute 2025.1.1/target/windows-desktop-win7-x64/ncu.exe"),
            ("ncu-ui", "Nsight Compute 2025.1.1/host/windows-desktop-win7-x64/ncu-ui.exe"),
        ],
    )
    def test_layouts(self, name, path):
        tool(f"{self.BASE}/{path}")
        assert self.found(name) == [f"{self.BASE}/{path}"]

    @pytest.mark.parametrize(("is_arm", "build"), [(False, "x64"), (True, "armv8")])
    def test_the_processors_own_build(self, is_arm, build):
        paths = {
            name: f"{self.BASE}/Nsight Systems 2025.1.1/target-windows-{name}/nsys.exe" for name in ("x64", "armv8")
        }
        list(map(tool, paths.values()))
        assert self.found("nsys", is_arm=is_arm) == [paths[build]]

    def test_path_with_semicolons_quotes_spaces_slashes_and_pathext(self, tmp_path):
        tool("my tools/sub/nsys.cmd"), tool("other/nsys")
        environ = {"PATH": f'C:\\Windows;;{tmp_path}/other;"{tmp_path}/my tools\\sub\\"', "PATHEXT": ".COM;.EXE;.CMD"}
        assert self.found("nsys", environ) == ["my tools/sub/nsys.cmd"]

    def test_the_registry(self, tmp_path, monkeypatch):
        import contextlib
        import types

        from nvtxbridge.nsight import layouts

        tool("D/Nsight/target-windows-x64/nsys.exe")
        top = r"SOFTWARE\NVIDIA Corporation\Installed Products\Nsight\Systems"
        keys = {top: (["2025.1.1"], ["2025.1.1", 7]), rf"{top}\2025.1.1": ([], [f"{tmp_path}\\D\\Nsight\\"])}
        winreg = types.SimpleNamespace(
            HKEY_LOCAL_MACHINE=0,
            OpenKey=lambda hive, path: contextlib.nullcontext(keys.get(path, ([], []))),
            QueryInfoKey=lambda key: (len(key[0]), len(key[1]), 0),
            EnumKey=lambda key, index: key[0][index],
            EnumValue=lambda key, index: ("", key[1][index], 1),
        )
        monkeypatch.setitem(sys.modules, "winreg", winreg)
        monkeypatch.setattr(layouts, "sys", types.SimpleNamespace(platform="win32"))
        assert self.found("nsys") == ["D/Nsight/target-windows-x64/nsys.exe"]


def test_the_override_is_read_at_each_call(monkeypatch):
    for version in ("2024.1", "2025.2"):
        monkeypatch.setenv("NVTXBRIDGE_NCU", str(tool(f"{version}/ncu", version)))
        assert nvtxbridge.nsight.find("ncu").version == nvtxbridge.nsight.find_all("ncu")[0].version == version


@pytest.mark.parametrize(
    ("value", "words"), [("missing", "does not exist"), (".", "holds no nsys"), ("/bin/false", "does not run")]
)
def test_a_bad_override_is_one_line(value, words):
    assert_one_line(cli("which", "nsys", env={"NVTXBRIDGE_NSYS": value}, status=2), "NVTXBRIDGE_NSYS", words)


def test_a_miss_lists_where_it_looked():
    miss = search("ncu", {"CONDA_PREFIX": "/my/conda"})
    assert not list(miss.installs())
    assert all(
        place in str(miss.miss()) for place in ("PATH", "/my/conda", "opt/nvidia/nsight-compute/*", "NVTXBRIDGE_NCU")
    )


def test_the_real_conda_install():
    prefix = need_path("NVTXBRIDGE_TEST_CONDA")
    env = {"CONDA_PREFIX": prefix, "NVTXBRIDGE_NSYS": "", "NVTXBRIDGE_NCU": "", "PATH": "/usr/bin:/bin"}
    for name, how in (("nsys", "inside ncu"), ("ncu", "conda"), ("ncu-ui", "conda")):
        lines = [line.split("\t") for line in cli("which", "--all", name, env=env).stdout.splitlines()]
        ((path, version, found_by),) = (line for line in lines if line[0].startswith(str(prefix)))
        assert os.access(path, os.X_OK) and version.startswith("202") and found_by == how


def test_it_works_without_the_native_library(tmp_path):
    source = Path(nvtxbridge.__file__).parent
    shutil.copytree(source, tmp_path / "nvtxbridge", ignore=shutil.ignore_patterns("*.so", "lib"))
    shutil.copy(_constants.__file__, tmp_path / "nvtxbridge")  # it is generated without a compiler
    libraries = os.pathsep.join(entry for entry in sys.path if "site-packages" in entry)
    bare = [sys.executable, "-S"]  # no .pth file, so no editable install
    env = {"NVTXBRIDGE_NSYS": tool("nsys"), "PYTHONPATH": libraries}
    assert run(*bare, "-m", "nvtxbridge", "which", "nsys", env=env).stdout == f"{tmp_path}/nsys\n"
    assert_one_line(run(*bare, "-m", "nvtxbridge", "path", env=env, status=2), "libnvtxbridge.so is missing")
    annotated = (
        "import nvtxbridge as n\nn.install()\nwith n.region('r'), n.profile(): n.mark('m'); print(n.region(len)('ok'))"
    )
    assert run(*bare, "-c", annotated, env=env).stdout == "2\n"
