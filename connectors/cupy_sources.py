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
_PLAIN_PARTS = ("operation", "preamble")
_EXPRESSIONS = ("map_expr", "reduce_expr", "post_map_expr")
_MACROS = {"reduce_expr": "REDUCE(", "post_map_expr": "POST_MAP("}

_Origins = dict[int, tuple[str, int]]
"""The file and the line, by the index of a line of the source."""


class _Generated:
    """An ElementwiseKernel or a ReductionKernel, whose source CuPy writes around the user's strings."""

    def __init__(self, kernel: Any) -> None:
        self.name: str = kernel.name
        self.parts: dict[str, str] = {
            part: text for part in (*_PLAIN_PARTS, *_EXPRESSIONS) if (text := getattr(kernel, part, ""))
        }
        self._parameters = {parameter.name for parameter in (*kernel.in_params, *kernel.out_params)}

    def _pattern(self, part: str) -> str:
        """Finds the part in the source. For CUB's reductions, CuPy renames the parameters."""
        text = self.parts[part]
        if part in _PLAIN_PARTS:
            return rf"^ *{re.escape(text)};" if part == "operation" else re.escape(text)
        words = (r"\w+" if word in self._parameters else re.escape(word) for word in re.split(r"(\w+)", text))
        before = {"map_expr": r"<_type_reduce>\(", "reduce_expr": r"(?:REDUCE\(a, b\) *\(|return )"}
        return before.get(part, r"POST_MAP\(a\) *\(") + "".join(words) + "[);]"

    def is_in(self, source: str, names: list[str]) -> bool:
        has_name = any(re.fullmatch(rf"{re.escape(self.name)}(_pass\d)?", name) for name in names)
        maps = "<_type_reduce>(" in source and f"{self.name}_pass2" not in names
        needed = self.parts.keys() - (set() if maps else {"map_expr"})
        return has_name and all(re.search(self._pattern(part), source, re.MULTILINE) for part in needed)

    def origins(self, source: str) -> _Origins:
        """The lines that CuPy adds, such as the loop and the loads, count under the line that makes the kernel."""
        lines, strings = source.split("\n"), (self.name, *self.parts.values())
        found = {part: cupy_literals.find(text, strings) for part, text in self.parts.items()}
        origins: _Origins = {}
        if main := found.get("operation") or found.get("map_expr"):
            first = main[min(main)]
            origins = dict.fromkeys(range(len(lines)), (first.file, first.statement))
        for part, places in found.items():
            for match in re.finditer(self._pattern(part), source, re.MULTILINE):
                start = source.count("\n", 0, match.start())
                for number in range(self.parts[part].count("\n") + 1):
                    origins.pop(start + number, None)
                origins |= {start + number: place[:2] for number, place in places.items()}
            if part in _MACROS and places:  # a macro's code has the line that uses it
                origins |= {n: places[min(places)][:2] for n, line in enumerate(lines) if _MACROS[part] in line}
        return origins


class Sources:
    def __init__(self) -> None:
        self._generated: dict[tuple[str, ...], _Generated] = {}

    def remember(self, kernel: Any) -> None:
        """Takes any kernel before its first launch."""
        if hasattr(kernel, "operation") or hasattr(kernel, "map_expr"):
            generated = _Generated(kernel)
            self._generated[(generated.name, *generated.parts.values())] = generated

    def _origins(self, source: str, names: list[str]) -> _Origins:
        sizes = {
            kernel: sum(map(len, kernel.parts.values()))
            for kernel in list(self._generated.values())
            if kernel.is_in(source, names)
        }
        if sizes:
            largest = [kernel for kernel, size in sizes.items() if size == max(sizes.values())]
            return largest[0].origins(source) if len(largest) == 1 else {}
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
