"""CuPy compiles from a file that it deletes at once, so the line tables are pointed at a lasting copy.

The copy's last line says which line of a Python file each of its lines came from. Nsight Compute stores the copy in its
report, where report/readers/ncu/origins.py reads that line. The compiler never sees it.
"""

import hashlib
import json
import linecache
import os
import re
import threading
from pathlib import Path
from typing import Any

from nvtxbridge.connectors import cupy_literals

_KERNEL = re.compile(r"__global__\s+void\s+(?:__launch_bounds__\s*\([^)]*\)\s*)?(\w+)")
# The strings that CuPy writes a kernel around, and what comes before and after each in the source.
_PARTS = {"operation": ("", ";"), "map_expr": ("(", ")"), "reduce_expr": ("(", ")"), "post_map_expr": ("(", ")")}
_MACROS = {"reduce_expr": "REDUCE(", "post_map_expr": "POST_MAP("}


class Sources:
    def __init__(self) -> None:
        self._generated: dict[tuple[str, ...], dict[str, str]] = {}

    def remember(self, kernel: Any) -> None:
        """Takes any kernel before its first launch."""
        parts = {part: text for part in (*_PARTS, "preamble") if isinstance(text := getattr(kernel, part, None), str)}
        if parts.keys() & _PARTS:
            self._generated[(kernel.name, *parts.values())] = parts

    def _origins(self, source: str, names: list[str]) -> dict[int, tuple[str, int]]:
        candidates = [
            (sum(map(len, strings)), strings, parts)
            for strings, parts in list(self._generated.items())
            if strings[0] in names and all(_spelled(part, text) in source for part, text in parts.items())
        ]
        if candidates:
            _, strings, parts = max(candidates, key=lambda candidate: candidate[0])
            return _generated_origins(source, strings, parts)
        return {number: place[:2] for number, place in cupy_literals.find(source, names).items()}

    def saved(self, source: str) -> str:
        """The source to compile in its stead."""
        names = _KERNEL.findall(source)
        origins = {
            number + 1: (os.path.abspath(file), line, linecache.getline(file, line).strip())
            for number, (file, line) in sorted(self._origins(source, names).items())
        }
        copy = f"{source}\n// nvtxbridge origins: {json.dumps(origins)}\n"
        cache = Path(os.environ.get("CUPY_CACHE_DIR", "~/.cupy/kernel_cache")).expanduser().absolute()
        name = names[0][:100] if len(set(names)) == 1 else "module"
        file = cache / "sources" / hashlib.sha256(copy.encode()).hexdigest()[:12] / f"{name}.cu"
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            partial = file.with_suffix(f".{os.getpid()}.{threading.get_ident()}")  # ranks share the cache
            partial.write_text(copy, encoding="utf-8", newline="")
            partial.replace(file)
        return f"#line 1 {json.dumps(str(file), ensure_ascii=False)}\n{source}"


def _spelled(part: str, text: str) -> str:
    before, after = _PARTS.get(part, ("", ""))
    return f"{before}{text}{after}"


def _generated_origins(source: str, strings: tuple[str, ...], parts: dict[str, str]) -> dict[int, tuple[str, int]]:
    """The lines that CuPy adds, such as the loop and the loads, count under the line that makes the kernel."""
    lines = source.split("\n")
    found = {part: cupy_literals.find(text, strings) for part, text in parts.items() if text}
    origins: dict[int, tuple[str, int]] = {}
    if main := found.get("operation") or found.get("map_expr"):
        first = main[min(main)]
        origins = dict.fromkeys(range(len(lines)), (first.file, first.statement))
    for part, places in found.items():
        if part in _MACROS and places:  # a macro's code has the line that uses it
            origins |= {number: places[min(places)][:2] for number, line in enumerate(lines) if _MACROS[part] in line}
        elif part not in _MACROS:
            start = source.count("\n", 0, source.rfind(_spelled(part, parts[part])))
            for number in range(parts[part].count("\n") + 1):
                origins.pop(start + number, None)
            origins |= {start + number: place[:2] for number, place in places.items()}
    return origins
