"""Finds the lines of a kernel's source in the string literals of the program's Python files."""

import ast
import difflib
import functools
import linecache
import os
import re
import sys
import sysconfig
import traceback
import warnings
from collections.abc import Collection, Iterator
from typing import NamedTuple

_HOLE = "\0"
_PLACEHOLDER = re.compile(r"\0|\$?\{\w*\}|\$\w+|%(?:\(\w+\))?[\d.]*[sdifg]")
_DISTINCTIVE = 40
"""So many characters do not agree by chance."""
_SHORTEST_EXPRESSION = 12
_ENOUGH = 0.6


class Place(NamedTuple):
    file: str
    line: int
    statement: int
    """The line of the call that the literal is passed to, or else the literal's first."""


class _Literal(NamedTuple):
    lines: list[tuple[str, Place | None]]
    beside: frozenset[object]
    """The constants that are passed in the same call."""


def _key(line: str) -> str:
    """What is left of a line however Python spells it, indents it or formats it."""
    return re.sub(r"([{}%])\1+", r"\1", re.sub(r"""[\s\\"']""", "", line))


def _lines(text: str, node: ast.expr, file: str, statement: int) -> Iterator[tuple[str, Place | None]]:
    """Escapes and adjacent literals move lines, so each is searched for in what was written."""
    written = linecache.getlines(file)[node.lineno - 1 : node.end_lineno]
    written[0] = written[0].encode()[node.col_offset :].decode()
    numbers = [number for number, line in enumerate(written, node.lineno) for _ in _key(line)]
    whole, position = "".join(map(_key, written)), 0
    for key in filter(None, map(_key, text.split("\n"))):
        start = next(filter(None, key.split(_HOLE)), _HOLE)
        found = whole.find(start, position)
        position = position if found < 0 else found + len(start)
        yield key, Place(file, numbers[found], statement) if found >= 0 else None


def _walk(node: ast.AST, file: str, call: ast.Call | None) -> Iterator[_Literal]:
    if isinstance(node, ast.JoinedStr) or (isinstance(node, ast.Constant) and isinstance(node.value, str)):
        parts = node.values if isinstance(node, ast.JoinedStr) else [node]
        text = "".join(str(part.value) if isinstance(part, ast.Constant) else _HOLE for part in parts)
        passed = [*call.args, *(keyword.value for keyword in call.keywords)] if call else []
        beside = frozenset(value.value for value in passed if isinstance(value, ast.Constant))
        yield _Literal(list(_lines(text, node, file, (call or node).lineno)), beside)
    else:
        call = node if isinstance(node, ast.Call) else call
        for child in ast.iter_child_nodes(node):
            yield from _walk(child, file, call)


@functools.cache
def _literals(file: str) -> list[_Literal]:
    try:
        with warnings.catch_warnings():  # Python has already warned of this file's escapes
            warnings.simplefilter("ignore")
            return list(_walk(ast.parse("".join(linecache.getlines(file))), file, None))
    except (SyntaxError, ValueError, RecursionError):
        return []


def _files() -> list[str]:
    """Those on the stack, and all modules that are not installed."""
    standard = sysconfig.get_path("stdlib") + os.sep
    modules = [module for module in list(sys.modules.values()) if type(module) is type(sys)]
    loaded = {file for module in modules if isinstance(file := vars(module).get("__file__"), str)}
    files = {file for file in loaded if file.endswith(".py") and "-packages" + os.sep not in file}
    files |= {frame.f_code.co_filename for frame, _ in traceback.walk_stack(None)}
    others = re.compile(r"/(cupy|cupyx|nvtxbridge)/|^<frozen ")
    return sorted(
        file for file in files if not others.search(file) and ("-packages" in file or not file.startswith(standard))
    )


def _filled(key: str, keys: list[str]) -> str:
    """The one line that a line with placeholders has become, if there is just one."""
    parts = _PLACEHOLDER.split(key)
    if len(parts) == 1 or key in keys:
        return key
    pattern, fixed = re.compile(".*".join(map(re.escape, parts))), sum(map(len, parts))
    found = {other for other in keys if len(other) <= 2 * fixed and pattern.fullmatch(other)}
    return found.pop() if len(found) == 1 else key


def _aligned(literal: _Literal, keys: list[str]) -> tuple[dict[int, Place | None], int, int]:
    """The place of each of these lines that is the literal's, and how many of its characters are and are not there."""
    own = [_filled(key, keys) for key, _ in literal.lines]
    places: dict[int, Place | None] = {}
    agreed = 0
    if not set(own).isdisjoint(keys):
        steps = difflib.SequenceMatcher(None, own, keys, autojunk=False).get_opcodes()
        for index, (step, first, end, other_first, other_end) in enumerate(steps):
            is_edited = 0 < index < len(steps) - 1 and end - first == other_end - other_first
            if step == "equal" or is_edited:
                places |= {other_first + n: place for n, (_, place) in enumerate(literal.lines[first:end])}
            if step == "equal":
                agreed += sum(len(_PLACEHOLDER.sub("", key)) for key, _ in literal.lines[first:end])
    return places, agreed, sum(len(_PLACEHOLDER.sub("", key)) for key, _ in literal.lines) - agreed


def find(text: str, passed_with: Collection[str] = ()) -> dict[int, Place]:
    """By the index of the text's line. The text may be joined from several literals, and formatted.

    passed_with: the kernel's name and its other strings, which tell equal literals apart. Where nothing does, the lines
        get no place."""
    numbered = {number: key for number, line in enumerate(text.split("\n")) if (key := _key(line))}
    numbers, keys = list(numbered), list(numbered.values())
    ranked: dict[tuple[int, int], list[dict[int, Place | None]]] = {}
    for literal in (literal for file in _files() for literal in _literals(file)):
        places, agreed, missed = _aligned(literal, keys)
        known = len(literal.beside.intersection(passed_with) - {text})
        is_whole = len(places) == len(keys) and (agreed >= _SHORTEST_EXPRESSION or known)
        if places and agreed >= _ENOUGH * (agreed + missed) and (agreed >= _DISTINCTIVE or is_whole):
            ranked.setdefault((agreed - missed, known), []).append(places)
    taken: dict[int, Place | None] = {}
    for _, equals in sorted(ranked.items(), reverse=True):
        free = [places for places in equals if taken.keys().isdisjoint(places)]
        for places in free:
            has_rival = any(other is not places and not other.keys().isdisjoint(places) for other in free)
            taken |= dict.fromkeys(places) if has_rival else places
    return {numbers[index]: place for index, place in taken.items() if place}
