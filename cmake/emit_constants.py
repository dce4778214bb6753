"""Write Python's copy of the kinds and of the formats' numbers and layouts: emit_constants.py OUTPUT HEADER..."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import declarations

_CODES = {"int32_t": "i", "uint32_t": "I", "int64_t": "q", "uint64_t": "Q", "double": "d"}


def _fields(parser: Any, ctype: Any, name: str = "", offset: int = 0) -> Iterator[tuple[str, str, int]]:
    """Flat: sums[1].total becomes sums_1_total."""
    if ctype.kind == "struct":
        for member, field in ctype.fields:
            yield from _fields(parser, field.type, f"{name}_{member}".lstrip("_"), offset + field.offset)
    elif ctype.kind != "array":
        yield name, _CODES[ctype.cname], offset
    elif ctype.item.cname == "char":
        yield name, f"{ctype.length}s", offset
    else:
        for index in range(ctype.length):
            yield from _fields(parser, ctype.item, f"{name}_{index}", offset + index * parser.sizeof(ctype.item))


def _definitions(headers: tuple[str, ...]) -> Iterator[tuple[str, object]]:
    yield "KINDS", [(name, shape.lower(), kernel == "true") for _, name, shape, kernel, *_ in declarations.kinds()]
    parser = declarations.parse(*headers)
    text = "".join(Path(header).read_text(encoding="utf-8") for header in headers)
    for name, value in sorted(parser._parser._int_constants.items()):
        yield name.removeprefix("NB_"), value
    yield from re.findall(r'^#define NB_(\w+) "(.*)"', text, re.MULTILINE)
    structs = {name.removeprefix("nb_"): parser.typeof(name) for name in parser.list_types()[0]}
    yield "STRUCTS", {name: (parser.sizeof(ctype), list(_fields(parser, ctype))) for name, ctype in structs.items()}


def main(output: str, *headers: str) -> None:
    lines = (f"{name} = {value!r}\n" for name, value in _definitions(headers))
    Path(output).write_text("# Generated from the C headers by cmake/emit_constants.py.\n" + "".join(lines))


if __name__ == "__main__":
    main(*sys.argv[1:])
