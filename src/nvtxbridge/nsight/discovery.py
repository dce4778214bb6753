"""The search for a tool, in the order that docs/troubleshooting.md gives."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from nvtxbridge._messages import Error
from nvtxbridge.nsight import helper, layouts
from nvtxbridge.nsight.layouts import TOOLS, Machine, Place, Tool

VERSION_TIMEOUT = 10.0


@dataclass(frozen=True)
class Install:
    tool: str
    path: Path
    version: str
    """As the tool reports it. A GUI is never started, so its version is its folder's, or empty."""
    found_by: str


def version_key(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version))


class Search:
    def __init__(self, name: str, machine: Machine | None = None) -> None:
        if name not in TOOLS:
            raise Error(f"unknown tool {name}; the known ones are {', '.join(TOOLS)}")
        self._tool = TOOLS[name]
        self._machine = machine or Machine()
        self._seen: set[Path] = set()
        self.looked: list[str] = []
        self.rejected: list[str] = []

    def _check(self, file: Path, found_by: str) -> Install | None:
        if file.resolve() in self._seen:
            return None
        self._seen.add(file.resolve())
        if self._tool.is_gui:
            numbers = re.findall(r"(?<![\d.])(20\d\d\.\d+(?:\.\d+)*)", str(file.resolve()))
            return Install(self._tool.name, file, numbers[-1] if numbers else "", found_by)
        # A toolkit's wrapper script can exist, succeed, and say only that the tool is not installed.
        outcome = helper.run([file, "--version"], VERSION_TIMEOUT)
        version = re.search(r"[Vv]ersion (20\d\d(?:\.\d+)+)", outcome.output)
        other = "Nsight Compute" if self._tool.product == "Systems" else "Nsight Systems"
        if outcome.status != 0 or not version:
            self.rejected.append(f"{file} does not run ({outcome.last_line[:200]})")
        elif other in outcome.output:
            self.rejected.append(f"{file} is {other}, not {self._tool.name}")
        else:
            return Install(self._tool.name, file.absolute(), version[1], found_by)
        return None

    def _working(self, files: Iterable[Path], found_by: str) -> Iterator[Install]:
        return filter(None, (self._check(file, found_by) for file in files))

    def _folders(self, places: Iterable[Place]) -> list[Path]:
        places = list(places)
        self.looked += [str(folder / pattern) for folder, pattern in places]
        return [found for folder, pattern in places for found in layouts.matching(folder, pattern)]

    def _newest_first(self, folders: Iterable[Path], found_by: str) -> list[Install]:
        files = (file for folder in folders for file in self._machine.files_under(folder, self._tool))
        return sorted(self._working(files, found_by), key=lambda install: version_key(install.version), reverse=True)

    def _overridden(self) -> list[Install]:
        variable = self._tool.override
        value = self._machine.environ.get(variable, "").strip()
        if not value:
            return []
        path = self._machine.path_from(value)
        if self._tool.is_gui:  # the variable names the command-line tool, whose install may have no GUI
            return self._newest_first([path, *list(path.resolve().parents)[:3]], variable)[:1]
        if not os.path.exists(path):
            raise Error(f"{variable}={value} does not exist")
        found = (
            list(self._working([path.absolute()], variable)) if path.is_file() else self._newest_first([path], variable)
        )
        if not found:
            raise Error(
                f"{variable}={value}: {self.rejected[-1] if self.rejected else f'it holds no {self._tool.name}'}"
            )
        return found

    def _injectors(self) -> list[Path]:
        if self._tool.product == "Compute":
            folders = self._machine.paths_in("NV_COMPUTE_PROFILER_PERFWORKS_DIR")
        else:
            libraries = self._machine.paths_in("NVTX_INJECTION64_PATH", "CUDA_INJECTION64_PATH")
            libraries += map(Path, re.split(r"[: ]", self._machine.environ.get("LD_PRELOAD", "")))
            folders = [library.parent for library in libraries if library.is_absolute()]
        return [above for folder in folders for above in [folder, *folder.parents][: 3 if self._tool.is_gui else 1]]

    def _inside_ncu(self) -> list[Path]:
        compute = Search("ncu", self._machine)
        places = (layouts.conda_places, layouts.toolkit_places, layouts.standard_places)
        roots = compute._folders(place for source in places for place in source(self._machine, "Compute"))
        folders = [*self._machine.paths_in("PATH"), *roots]
        files = [*self._machine.paths_in("NVTXBRIDGE_NCU")]
        files += (file for folder in folders for file in self._machine.files_in(folder, TOOLS["ncu"]))
        roots += (above for file in files for above in [file, *list(file.resolve().parents)[:3]])
        self.looked.append("host/target-* in each install of ncu")
        return [root for root in dict.fromkeys(roots) if layouts.matching(root, "host/target-*")]

    def installs(self) -> Iterator[Install]:
        machine, tool = self._machine, self._tool
        yield from self._overridden()
        yield from self._newest_first(self._injectors(), "it profiles this process")
        self.looked.append("PATH")
        yield from self._working(
            (file for folder in machine.paths_in("PATH") for file in machine.files_in(folder, tool)), "PATH"
        )
        yield from self._newest_first(self._folders(layouts.conda_places(machine, tool.product)), "conda")
        yield from self._newest_first(self._folders(layouts.toolkit_places(machine, tool.product)), "CUDA toolkit")
        yield from self._newest_first(self._folders(layouts.standard_places(machine, tool.product)), "standard folder")
        if tool.name == "nsys":
            yield from self._newest_first(self._inside_ncu(), "inside ncu")

    def miss(self) -> "NotFound":
        return NotFound(self._tool, list(dict.fromkeys(self.looked)), self.rejected)


class NotFound(Error):
    def __init__(self, tool: Tool, looked: list[str], rejected: list[str]) -> None:
        self.summary = "; ".join([f"{tool.name} was not found", *rejected])
        self.remedy = f"Install Nsight {tool.product}, or set {tool.override} to its file or folder"
        self.looked = looked
        super().__init__(f"{self.summary}. {self.remedy}. Looked in: {', '.join(looked)}")


def find(tool: str) -> Install:
    """The install of nsys, ncu, nsys-ui or ncu-ui to use. Raises nvtxbridge.Error, saying where it looked."""
    search = Search(tool)
    if install := next(search.installs(), None):
        return install
    raise search.miss()


def find_all(tool: str) -> list[Install]:
    """Every install, in the order of preference."""
    return list(Search(tool).installs())
