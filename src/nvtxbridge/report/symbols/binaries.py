"""From the return addresses of a native launch to the line in the user's code.

The `symbolic` package reads the binaries. GNU addr2line would not do: version 2.40 names the wrong file for some code
in headers.

The debug information is in the binary, which may be rebuilt or left behind. So a launcher saves what was found in a
`.nvtxsym` file beside the profile, and later readers look there first.
"""

import contextlib
import contextvars
import functools
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from nvtxbridge import _native
from nvtxbridge._messages import decode
from nvtxbridge.report.model.keys import Site
from nvtxbridge.report.model.process import Source

SUFFIX = ".nvtxsym"
_VERSION = 1

# The frameworks and the standard library: by their binaries, by their sources, and by their mangled namespaces.
_FRAMEWORK_MODULE = re.compile(
    r"lib(nvtxbridge|(trilinos_)?kokkos(core|containers|algorithms|kernels|simd)|kp_\w+|sycl|ur_\w+|xptifw"
    r"|stdc\+\+|c\+\+|c|pthread|gomp|i?omp5?|tbb)[.-]"
)
FRAMEWORK_SOURCE = re.compile(
    r"/Kokkos(Exp|Blas\d?|Batched|Sparse|Graph|Kernels|Lapack|ODE)?_[^/]*\.[ch]pp$"
    r"|/include/(c\+\+|sycl|CL|desul|oneapi)/|/tmpxft_[^/]*$|/nvcc_internal_\w+$"
)
_FRAMEWORK_FUNCTION = re.compile(r"_ZZ*(St|N[KVRO]*(St|6Kokkos|4sycl|2cl4sycl|9__gnu_cxx))|kokkosp_|_start$")


class Address(NamedTuple):
    module: str
    build_id: str
    """In hexadecimal; empty if the module has none."""
    offset: int
    """A return address minus the address of the module's first segment."""


Chain = tuple[Address, ...]
"""Innermost first."""


class Resolved(NamedTuple):
    site: Site | None
    """None if the whole chain is inside the framework."""
    note: str = ""
    """Why the site has no line."""
    depth: int = 0
    """Which of the chain's addresses gave the site."""


class _Unusable(Exception):
    """Its text is the note."""


def _open(module: str, build_id: str, started_ns: int) -> Any:
    """Raises unless it is the binary that ran."""
    if not (os.path.isabs(module) and os.path.isfile(module)):
        raise _Unusable(
            f"{module} is not here, so its launches have no source lines. "
            f"A launcher saves them in a {SUFFIX} file; copy that with the profile."
        )
    try:  # late: most reports need no binary, and the package has no wheel for some machines
        from symbolic.debuginfo import Archive
        from symbolic.exceptions import SymbolicError
    except ImportError as error:
        raise _Unusable("C++ source lines need the package `symbolic`; install it.") from error
    try:
        binary = next(Archive.open(module).iter_objects())
        if (binary.code_id or "") != build_id or (not build_id and os.stat(module).st_mtime_ns > started_ns):
            raise _Unusable(f"{module} has changed since the run, so its launches have no source lines.")
        return binary
    except (SymbolicError, StopIteration, UnicodeError) as error:
        raise _Unusable(f"{module} cannot be read, so its launches have no source lines: {error}") from error


def _frames(module: str, binary: Any, offsets: list[int]) -> dict[int, list[Site]]:
    """The inline chain of each call, innermost first, with mangled functions."""
    from symbolic.exceptions import SymbolicError

    try:
        table = binary.make_symcache()
        # A return address may be on the next line, so the byte before it counts.
        found = {offset: table.lookup(max(offset - 1, 0)) for offset in offsets}
    except (SymbolicError, UnicodeError) as error:
        raise _Unusable(f"{module} has damaged debug information, so its launches have no source lines.") from error
    return {offset: [Site(at.full_path or "", at.line, at.symbol) for at in chain] for offset, chain in found.items()}


def _is_framework_module(module: str) -> bool:
    return bool(_FRAMEWORK_MODULE.match(os.path.basename(module)))


def _is_framework(frame: Site) -> bool:
    return bool(FRAMEWORK_SOURCE.search(frame.file) if frame.line else _FRAMEWORK_FUNCTION.match(frame.function))


def _readable(function: str) -> str:
    if not function.startswith("_Z") or _native.missing:
        return function
    whole = decode(_native.name_of(os.fsencode(function), "full"))
    depth, end = 0, whole.rfind(")") + 1
    while end and (depth := depth + {")": 1, "(": -1}.get(whole[end - 1], 0)):  # back to where the parameters begin
        end -= 1
    return decode(_native.name_of(whole[: end - 1 if end else None].encode())).partition(" ~")[0]


def _users_frame(module: str, frames: list[Site]) -> Resolved | None:
    """None if all the frames are the framework's."""
    if not frames:
        return Resolved(Site(module, 0, ""), f"{module} is stripped, so its launches have no source lines.")
    for frame in frames:
        if _is_framework(frame):
            continue
        if frame.line:
            return Resolved(Site(os.path.normpath(frame.file), frame.line, _readable(frame.function)))
        hint = f"{module} lacks debug information, so functions stand in for lines. Compile it with -g."
        return Resolved(Site(module, 0, _readable(frame.function)), hint)
    return None


def _look_up(chains: list[Chain], started_ns: int) -> dict[Chain, Resolved]:
    """Each module is read once."""
    offsets: dict[tuple[str, str], set[int]] = defaultdict(set)
    for module, build_id, offset in {address for chain in chains for address in chain}:
        offsets[module, build_id].add(offset)

    @functools.cache  # a module further out than every chain's answer is never opened
    def answers(module: str, build_id: str) -> dict[int, Resolved | None]:
        wanted = sorted(offsets[module, build_id])
        if _is_framework_module(module):
            return dict.fromkeys(wanted)
        try:
            frames = _frames(module, _open(module, build_id, started_ns), wanted)
        except _Unusable as error:
            return dict.fromkeys(wanted, Resolved(Site(module, 0, ""), str(error)))
        return {offset: _users_frame(module, frames[offset]) for offset in wanted}

    def innermost(chain: Chain) -> Resolved:
        for depth, (module, build_id, offset) in enumerate(chain):
            if found := answers(module, build_id)[offset]:
                return found._replace(depth=depth)
        return Resolved(None)

    return {chain: innermost(chain) for chain in chains}


class _Saved(NamedTuple):
    run: str
    chains: dict[Chain, Resolved]


def _read_saved(file: Path) -> _Saved:
    """A damaged file counts as empty, since the binaries may still be there."""
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError, OverflowError):
        content = json.loads(file.read_bytes())
        chains = {}
        for entry in content["sites"]:
            chain = tuple(Address(str(module), str(build), int(offset)) for module, build, offset in entry["chain"])
            site = Site(str(entry["file"]), int(entry["line"]), str(entry["function"])) if "file" in entry else None
            chains[chain] = Resolved(site, str(entry["note"]), int(entry["depth"]))
        return _Saved(str(content["run"]), chains)
    return _Saved("", {})


def save(stem: Path, run: str, chains: dict[Chain, Resolved]) -> None:
    """The name ends in a hash of the content, so that ranks with the same sites share one file."""
    import hashlib

    sites = [
        {"chain": chain, **(site._asdict() if site else {}), "note": note, "depth": depth}
        for chain, (site, note, depth) in sorted(chains.items())
        if not site or site.function  # a later reader may have better luck with the others
    ]
    if not sites:
        return
    content = json.dumps({"version": _VERSION, "run": run, "sites": sites}).encode()
    file = Path(f"{stem}.{hashlib.sha256(content).hexdigest()[:8]}{SUFFIX}")
    with contextlib.suppress(FileExistsError), file.open("xb") as opened:
        opened.write(content)


def offsets_of(file: str, line: int, folders: Iterable[Path]) -> set[int]:
    """The return addresses that runs in these folders found on that line, in binaries that have not changed since."""
    candidates = {
        (address, saved.stat().st_mtime_ns)
        for folder in folders
        for saved in folder.glob(f"*{SUFFIX}")
        for chain, (site, _, depth) in _read_saved(saved).chains.items()
        if site and site.line == line and f"/{site.file}".endswith(f"/{file}")
        for address in chain[depth : depth + 1]
    }
    offsets = set()
    for (module, build_id, offset), saved_ns in candidates:
        with contextlib.suppress(_Unusable):
            _open(module, build_id, saved_ns)
            offsets.add(offset)
    return offsets


class Session:
    """What is known while one report is read, whose ranks mostly have the same chains."""

    def __init__(self) -> None:
        self.saved: dict[Path, list[_Saved]] = {}
        self.known: dict[tuple[Path, str], dict[Chain, Resolved]] = {}
        self.used: dict[str, dict[Chain, Resolved]] = {}


_session: contextvars.ContextVar[Session] = contextvars.ContextVar("session")


@contextlib.contextmanager
def remembering(earlier: Session | None = None) -> Iterator[dict[str, dict[Chain, Resolved]]]:
    """In this block each chain is looked up once. Yields all that were asked for, by run."""
    token = _session.set(session := earlier or _session.get(None) or Session())
    try:
        yield session.used
    finally:
        _session.reset(token)


def resolve(chains: Iterable[Chain], source: Source) -> dict[Chain, Resolved]:
    """`source` needs its file, its run and its origin."""
    wanted = set(chains)
    if not wanted:
        return {}
    session, folder = _session.get(None) or Session(), Path(source.file).parent
    if folder not in session.saved:
        session.saved[folder] = list(map(_read_saved, sorted(folder.glob(f"*{SUFFIX}"))))
    if (folder, source.run) not in session.known:
        ours = (saved for saved in session.saved[folder] if saved.run == source.run)
        session.known[folder, source.run] = {chain: found for saved in ours for chain, found in saved.chains.items()}
    known = session.known[folder, source.run]
    known |= _look_up([chain for chain in wanted if chain not in known], source.origin_ns)
    result = {chain: known[chain] for chain in wanted}
    session.used.setdefault(source.run, {}).update(result)
    return result
