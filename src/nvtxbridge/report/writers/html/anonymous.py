"""Takes the folders outside the project out of a page that is to be shared. They name people and machines."""

import os
import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Any

from nvtxbridge._messages import printable
from nvtxbridge.report.model.report import Report

_FOLDERS = re.compile(r"(?<![^\s(\"'=])/(?:[^\s/]+/)+")
_PACKAGES = re.compile(r".*/(?:site|dist)-packages(?=/)")
_LEAST_DEPTH = 3  # in parts, as in / and home and a user


def _own_root(file: str) -> str | None:
    if found := _PACKAGES.match(file):
        return found[0]
    parents = list(map(str, PurePosixPath(file).parents))[:-1]
    repositories = (folder for folder in parents if os.path.exists(f"{folder}/.git"))
    return next(repositories, None)


def _roots(files: Iterable[str]) -> set[str]:
    """A file's project is its package folder or its repository. For the others, it is the folder that they share."""
    roots = {file: _own_root(file) for file in files if file.startswith("/")}
    folders = {os.path.dirname(file) for file, root in roots.items() if root is None}
    shared = os.path.commonpath(folders) if folders else ""
    is_project = len(PurePosixPath(shared).parts) >= _LEAST_DEPTH
    return {*filter(None, roots.values()), *([shared] if is_project else folders)}


def _without(pattern: re.Pattern[str], data: Any) -> Any:
    if isinstance(data, str):
        return pattern.sub("", data) if "/" in data else data
    if isinstance(data, dict):
        return {key: _without(pattern, value) for key, value in data.items()}
    return [_without(pattern, item) for item in data] if isinstance(data, (list, tuple)) else data


def _any_of(roots: set[str]) -> re.Pattern[str]:
    spellings = sorted({*roots, *map(printable, roots)} - {"/"}, key=len, reverse=True)
    return re.compile(rf"(?<![\w.])(?:{'|'.join(map(re.escape, spellings)) or '(?!)'})/")


def with_relative_paths(data: dict[str, Any], report: Report) -> dict[str, Any]:
    files = {path.site.file for path in report.paths if path.site}
    files |= {file["path"] for file in data["source"]["files"]}
    relative: dict[str, Any] = _without(_any_of(_roots(files)), data)
    # Notes also name profiles and binaries.
    profiles = _any_of({os.path.dirname(source.file) for source in report.sources if source.file.startswith("/")})
    return relative | {part: _without(_FOLDERS, _without(profiles, relative[part])) for part in ("notes", "losses")}
