"""Which lines of a C++ file each NVTXBRIDGE_DEVICE_REGION covers. The machine code need not have the regions."""

import re
from typing import NamedTuple

_STRING = r'"(?:\\.|[^"\\\n])*"'
_TOKEN = re.compile(
    rf"""//(?:\\\n|[^\n])*|/\*.*?\*/|^[ \t]*\#(?:\\\n|[^\n])*
    |\bNVTXBRIDGE_DEVICE_REGION\s*\((?P<name>(?:\s*{_STRING})+)
    |R"(?P<fence>[^()\s]{{0,16}})\(.*?\)(?P=fence)"|{_STRING}|\b\d[\w']*|'(?:\\.|[^'\\\n])*'|(?P<brace>[{{}}])""",
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)


class Scope(NamedTuple):
    name: str
    first: int
    last: int


def find(lines: list[str]) -> list[Scope]:
    """In the order of the source."""
    text = "\n".join(lines)
    scopes: list[Scope] = []
    blocks: list[list[int]] = []
    line, counted = 1, 0
    for token in _TOKEN.finditer(text) if "NVTXBRIDGE_DEVICE_REGION" in text else ():
        line, counted = line + text.count("\n", counted, token.start()), token.start()
        if token["name"] and blocks:
            name = "".join(re.sub(r'\\(["\\])', r"\1", part[1:-1]) for part in re.findall(_STRING, token["name"]))
            blocks[-1].append(len(scopes))
            scopes.append(Scope(name, line, len(lines)))
        elif token["brace"] == "{":
            blocks.append([])
        elif token["brace"] and blocks:
            for index in blocks.pop():
                scopes[index] = scopes[index]._replace(last=line)
    return scopes


def around(scopes: list[Scope], line: int) -> list[Scope]:
    """Outermost first. A line on which one region ends and another begins belongs to the second."""
    found = [scope for scope in scopes if scope.first <= line <= scope.last]
    return [scope for index, scope in enumerate(found) if all(inner.last <= scope.last for inner in found[index:])]
