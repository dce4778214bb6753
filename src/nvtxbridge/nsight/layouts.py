"""Where NVIDIA's installers put Nsight, on Linux and on Windows."""

import contextlib
import os
import platform
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple


class Tool(NamedTuple):
    name: str
    product: str
    file_names: tuple[str, ...]
    subfolders: tuple[str, ...]

    @property
    def is_gui(self) -> bool:
        return self.name.endswith("-ui")

    @property
    def override(self) -> str:
        return f"NVTXBRIDGE_{self.name.removesuffix('-ui').upper()}"


TOOLS = {
    "nsys": Tool("nsys", "Systems", ("nsys",), ("target-linux-*", "target-windows-*", "host/target-*")),
    "ncu": Tool("ncu", "Compute", ("ncu",), ("target/linux-desktop-*", "target/windows-desktop-*")),
    "nsys-ui": Tool("nsys-ui", "Systems", ("nsys-ui", "nsight-sys"), ("host-linux-*", "host-windows-*")),
    "ncu-ui": Tool(
        "ncu-ui", "Compute", ("ncu-ui", "nsight-compute"), ("host/linux-desktop-*", "host/windows-desktop-*")
    ),
}
TOOLS |= {"nsight-sys": TOOLS["nsys-ui"], "nsight-compute": TOOLS["ncu-ui"]}

_IN_TOOLKIT = {
    "Systems": ("nsight-systems-*", "NsightSystems-cli-*"),
    "Compute": ("nsight-compute-*", "nsight-compute/*", "Library/nsight-compute/*"),
}
_ON_LINUX = {
    "Systems": ("opt/nvidia/nsight-systems/*", "opt/nvidia/nsight-systems-cli/*", "usr/lib/nsight-systems"),
    "Compute": ("opt/nvidia/nsight-compute/*", "usr/local/NVIDIA-Nsight-Compute*", "usr/lib/nsight-compute"),
}


def read_registry(product: str) -> list[str]:
    """Every text value under the product's key. Some are its folders; the others lead nowhere."""
    if sys.platform != "win32":
        return []
    import winreg

    def values(path: str) -> Iterator[str]:
        with contextlib.suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
            subkey_count, value_count, _ = winreg.QueryInfoKey(key)
            yield from (value for i in range(value_count) if isinstance(value := winreg.EnumValue(key, i)[1], str))
            for index in range(subkey_count):
                yield from values(f"{path}\\{winreg.EnumKey(key, index)}")

    return list(values(rf"SOFTWARE\NVIDIA Corporation\Installed Products\Nsight\{product}"))


@dataclass(frozen=True)
class Machine:
    """What a search depends on, so that tests can describe another machine."""

    environ: Mapping[str, str] = field(default_factory=lambda: os.environ)
    is_windows: bool = os.name == "nt"
    is_arm: bool = platform.machine().lower() in ("aarch64", "arm64")
    root: Path = Path("/")
    python_prefix: str = sys.prefix
    registry: Callable[[str], list[str]] = read_registry

    def path_from(self, text: str) -> Path:
        return Path(text.strip().strip('"').replace("\\", "/") if self.is_windows else os.path.expanduser(text))

    def paths_in(self, *variables: str) -> list[Path]:
        entries = (self.environ.get(variable, "").split(";" if self.is_windows else ":") for variable in variables)
        return [self.path_from(entry) for listed in entries for entry in listed if entry.strip()]

    def files_in(self, folder: Path, tool: Tool) -> Iterator[Path]:
        extensions = [""]
        if self.is_windows:
            listed = self.environ.get("PATHEXT", "").lower().split(";")
            extensions = list(dict.fromkeys(filter(None, [*listed, ".exe", ".bat"])))
        for name in tool.file_names:
            for file in (folder / (name + extension) for extension in extensions):
                if os.path.isfile(file):
                    yield file

    def files_under(self, folder: Path, tool: Tool) -> Iterator[Path]:
        """The tool in an install's folder: once, and for this processor if the install has several builds."""
        subfolders = [found for pattern in tool.subfolders for found in matching(folder, pattern)]
        fitting = [found for found in subfolders if found.name.endswith("x64") != self.is_arm]
        files = (file for place in (folder, folder / "bin", *fitting) for file in self.files_in(place, tool))
        if first := next(files, None):
            yield first


def matching(folder: Path, pattern: str) -> list[Path]:
    try:
        return sorted(folder.glob(pattern)) if pattern else [folder]
    except OSError:
        return []


Place = tuple[Path, str]  # a folder, and a pattern for the installs in it


def conda_places(machine: Machine, product: str) -> list[Place]:
    prefixes = dict.fromkeys([*machine.paths_in("CONDA_PREFIX"), Path(machine.python_prefix)])
    return [(prefix, pattern) for prefix in prefixes for pattern in ("", *_IN_TOOLKIT[product])]


def toolkit_places(machine: Machine, product: str) -> list[Place]:
    compilers = (folder / ("nvcc.exe" if machine.is_windows else "nvcc") for folder in machine.paths_in("PATH"))
    toolkits = machine.paths_in("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT")
    toolkits += [compiler.resolve().parent.parent for compiler in compilers if os.path.isfile(compiler)]
    toolkits += [] if machine.is_windows else [machine.root / "usr/local/cuda"]
    return [(toolkit, pattern) for toolkit in dict.fromkeys(toolkits) for pattern in ("", *_IN_TOOLKIT[product])]


def standard_places(machine: Machine, product: str) -> list[Place]:
    if machine.is_windows:
        programs = machine.paths_in("PROGRAMW6432", "PROGRAMFILES") or [Path("C:/Program Files")]
        registered = [machine.path_from(value) for value in machine.registry(product)]
        listed = [
            (folder.parent if folder.suffix == ".exe" else folder, "") for folder in registered if folder.is_absolute()
        ]
        return listed + [(folder, f"NVIDIA Corporation/Nsight {product} *") for folder in dict.fromkeys(programs)]
    in_sdk = f"profilers/Nsight_{product}"
    patterns = [
        *_ON_LINUX[product],
        "usr/local/cuda-*",
        *(f"usr/local/cuda-*/{name}" for name in _IN_TOOLKIT[product][:2]),
    ]
    patterns += [f"opt/nvidia/hpc_sdk/Linux_*/*/{in_sdk}", f"opt/nvidia/hpc_sdk/Linux_*/*/profilers/*/Nsight_{product}"]
    return [(sdk, in_sdk) for sdk in machine.paths_in("NVHPC_ROOT")] + [(machine.root, pattern) for pattern in patterns]
