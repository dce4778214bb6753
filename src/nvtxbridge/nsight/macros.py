"""The macros that nsys and ncu expand in a report's name, such as %q{VARIABLE}, %h and %p."""

import glob
import os
import platform
import re

_MACRO = re.compile(r"(%q\{\w*\}|%.)")


def _value(macro: str) -> str | None:
    """None for what only the profiler will know."""
    return os.environ.get(macro[3:-1]) if macro.startswith("%q{") else {"%%": "%", "%h": platform.node()}.get(macro)


def _pieces(name: str) -> list[str | None]:
    return [_value(piece) if index % 2 else piece for index, piece in enumerate(_MACRO.split(name))]


def expanded(name: str) -> str | None:
    """None if that cannot be told before the run."""
    pieces = _pieces(name)
    return None if None in pieces else "".join(filter(None, pieces))


def as_glob(name: str) -> str:
    return "".join("*" if piece is None else glob.escape(piece) for piece in _pieces(name))


def variables(name: str) -> list[str]:
    return [macro[3:-1] for macro in _MACRO.findall(name) if macro.startswith("%q{")]


def has_variable(name: str, variable: str) -> bool:
    return variable in variables(name)


def escaped(path: str | os.PathLike[str]) -> str:
    return os.fspath(path).replace("%", "%%")


def anchored(name: str) -> str:
    """The profilers put the working folder before a relative name, and then expand that folder's % signs too."""
    return os.path.join(escaped(os.getcwd()), name) if "%" in os.getcwd() and not _is_absolute(name) else name


def _is_absolute(name: str) -> bool:
    return os.path.isabs(next(filter(None, _pieces(name)), ""))
