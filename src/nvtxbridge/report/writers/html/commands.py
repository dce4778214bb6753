"""The options with which `nvtxbridge ncu` studies one name, quoted for a shell."""

import re
import shlex
from collections.abc import Iterator

from nvtxbridge import _instances
from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge._messages import decode
from nvtxbridge.report.model import modules
from nvtxbridge.report.model.inside import BY_FUNCTION
from nvtxbridge.report.model.keys import SYMBOL, WHOLE_GRAPH
from nvtxbridge.report.model.report import Report, Row

_LAUNCHES_OF_SEVERAL = 20  # for a choice that may take in several kernels


def _option(name: str, value: str) -> str:
    if not value.isprintable():  # a terminal would act on it when it is pasted
        escaped = "".join(f"\\x{byte:02x}" for byte in value.encode(errors="backslashreplace"))
        return f"--{name}=$'{escaped}'"
    return f"--{name}{'=' if value.startswith('-') else ' '}{shlex.quote(value)}"


def _by_symbol(name: str) -> str:
    """No range names it, so ncu must find it by a word of its own symbol."""
    words = [word for word in re.findall(r"[A-Za-z_]\w*", re.split(r"[<(~]", name)[0]) if word != "lambda"]
    if not words or name.startswith("lambda at "):
        return ""
    return f"--kernel-name-base demangled --kernel-name regex:{words[-1]} --count {_LAUNCHES_OF_SEVERAL} --inside"


def ncu_options(report: Report, rows: list[Row]) -> Iterator[str]:
    """Empty for a name that ncu cannot choose."""
    members = {family: member for member, family in reversed(report.names.folded.items())}
    for row in rows:
        key = members.get(row.key, row.key)
        domain = f"{_option('domain', report.names.domains[key])} " if key in report.names.domains else ""
        if row.key == WHOLE_GRAPH:
            yield ""
        elif row.kind in (SYMBOL, BY_FUNCTION):
            is_instruction = modules.is_inside_jit(row.key, report.names.frameworks)
            yield _by_symbol(decode(row.label).removeprefix("void ") if row.label and is_instruction else row.name)
        elif row.kind in KERNEL_KINDS:
            name = key.name if row.instance_of else _instances.as_plain_label(key.name)
            yield f"{domain}{_option('kernel', name)} --count 1 --inside"
        elif row.kind == "region" and not modules.is_inside_jit(row.key, report.names.frameworks):
            yield f"{domain}{_option('region', key.name)} --count {_LAUNCHES_OF_SEVERAL}"
        else:
            yield ""
