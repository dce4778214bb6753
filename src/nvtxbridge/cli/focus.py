"""What `ncu --kernel` means beside a name: the launches of one line, or one instance of a C++ template."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from nvtxbridge import _instances
from nvtxbridge._messages import Error, warn
from nvtxbridge.cli import common
from nvtxbridge.nsight.commands import Request

if TYPE_CHECKING:
    from nvtxbridge.report.model.keys import Site

_LINE = re.compile(r"(\S.*\.(py|c|cc|cpp|cxx|c\+\+|C|cu|cuh|h|hh|hpp|hxx|inl|ipp|tpp)):(\d+)")


def _offsets(test: Callable[["Site"], object], report_folder: Path) -> dict[str, str]:
    """The library knows C++ code only by its addresses, which earlier runs have saved."""
    from nvtxbridge.report.symbols import binaries

    default = Path(common.DEFAULT_FOLDER)
    offsets = binaries.offsets_of(test, {Path(), report_folder, default, *default.glob("*/")})
    return {"NVTXBRIDGE_FOCUS_OFFSETS": ",".join(f"{at:x}" for at in sorted(offsets))} if offsets else {}


def _of_line(file: str, line: int, report_folder: Path) -> dict[str, str]:
    if file.endswith(".py"):
        return {}
    end = f"/{os.path.normpath(file)}"
    found = _offsets(lambda site: site.line == line and f"/{site.file}".endswith(end), report_folder)
    if not found:  # no error, since a kernel's own label may look like that
        warn(
            f"no earlier run of this build launched from {file}:{line}, so that is taken as a name. "
            "To find a C++ line, compile with -g and run `nvtxbridge record PROGRAM` in this folder first"
        )
    return found


def _of_template(instance: str, report_folder: Path) -> dict[str, str]:
    if not instance.endswith(">"):
        return {}
    function = re.compile(f"{_instances.pattern(instance)}$")
    return _offsets(lambda site: function.search(site.function), report_folder)


def aim(request: Request, has_sites: bool, report_folder: Path) -> dict[str, str]:
    """Sets the request's choice of kernels. The variables make the library put a region around their launches."""
    if request.kernel is None:
        return {}
    label, place = _instances.parts_of(request.kernel) or (None, request.kernel)
    if line := _LINE.fullmatch(place):
        if not has_sites:
            raise Error(f"--kernel {request.kernel} needs the `sites` setting, which is off")
        file, number = line[1].removeprefix("./"), int(line[3])
        variables = _of_line(file, number, report_folder)
        request.kernel, request.focus = label, f"{file}:{number}"
    else:
        variables = _of_template(place, report_folder) if has_sites else {}
        request.kernel = label or request.kernel
        request.focus = place if variables else None
        request.symbol = _instances.pattern(place) if label and not variables else None
    request.focus_narrows = bool(label and request.focus)
    return variables | {"NVTXBRIDGE_FOCUS": request.focus} if request.focus else {}
