"""From the return addresses of a native launch to the lines in the user's code.

The debug information is in the binary, which may be rebuilt or left behind. So a launcher saves what was found in a
`.nvtxsym` file beside the profile, and later readers look there first.
"""

import contextlib
import contextvars
import functools
import itertools
import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from nvtxbridge import _native
from nvtxbridge._messages import decode
from nvtxbridge.report.model.keys import Site
from nvtxbridge.report.model.process import Source
from nvtxbridge.report.symbols import debug_info
from nvtxbridge.report.symbols.debug_info import SUFFIX, Unusable

_VERSION = 1
_MOST_FRAMES = 12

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
_CLONE = re.compile(r"(\.(cold|part|isra|constprop|lto_priv|llvm|\d+))+$")
# As GCC's debug information, the demangler, nvcc and Clang spell a lambda's type.
_ARGUMENTS = re.compile(r"(?P<lambda>[<{(]lambda\b|'lambda\d*'|__nv_h?dl_wrapper_t|\$_\d)|[<>]")


class Address(NamedTuple):
    module: str
    build_id: str
    """In hexadecimal; empty if the module has none."""
    offset: int
    """A return address minus the address of the module's first segment."""


Chain = tuple[Address, ...]
"""Innermost first."""


class Found(NamedTuple):
    site: Site
    depth: int
    """Which of the chain's addresses gave it."""
    takes_lambda: bool = False
    """Its function is a template that was instantiated with a lambda."""
    is_edited: bool = False
    """Its file is newer than the binary."""


class Resolved(NamedTuple):
    frames: tuple[Found, ...] = ()
    """Those outside the framework, innermost first."""
    note: str = ""
    """Why the first has no line."""


def _is_framework_module(module: str) -> bool:
    return bool(_FRAMEWORK_MODULE.match(os.path.basename(module)))


def _is_framework(frame: Site) -> bool:
    return bool(FRAMEWORK_SOURCE.search(frame.file) if frame.line else _FRAMEWORK_FUNCTION.match(frame.function))


def _without_parameters(function: str) -> str:
    function = _CLONE.sub("", function)
    if not function.startswith("_Z") or _native.missing:
        return function
    whole = decode(_native.name_of(os.fsencode(function), "full"))
    depth, end = 0, whole.rfind(")") + 1
    while end and (depth := depth + {")": 1, "(": -1}.get(whole[end - 1], 0)):  # back to where the parameters begin
        end -= 1
    return whole[: end - 1 if end else None].removeprefix("void ")


def _takes_lambda(name: str) -> bool:
    depth = 0
    for token in _ARGUMENTS.finditer(name):
        if token["lambda"] and depth > 0:
            return True
        depth += 1 if token[0].startswith("<") else -1 if token[0] == ">" else 0
    return False


@functools.lru_cache(1 << 12)
def described(function: str) -> tuple[str, bool]:
    """Its short name, and whether it takes a lambda."""
    name = _without_parameters(function)
    short = name if _native.missing else decode(_native.name_of(name.encode(errors="replace"))).partition(" ~")[0]
    return short, _takes_lambda(name)


def _users_frames(module: str, answer: debug_info.Answer) -> Resolved:
    frames, note, built_ns = answer
    if not frames:
        return Resolved((Found(Site(module, 0, ""), 0),), note)
    found = []
    for file, line, function in itertools.filterfalse(_is_framework, frames):
        name, takes_lambda = described(function)
        is_edited = bool(line) and debug_info.is_newer(file, built_ns)
        found.append(Found(Site(file if line else module, line, name), 0, takes_lambda, is_edited))
    lacks_line = found and not found[0].site.line
    return Resolved(tuple(found), note if lacks_line else "")


def _look_up(chains: list[Chain], started_ns: int) -> dict[Chain, Resolved]:
    """Each module is read once."""
    offsets: dict[tuple[str, str], set[int]] = defaultdict(set)
    for module, build_id, offset in {address for chain in chains for address in chain}:
        offsets[module, build_id].add(offset)

    @functools.cache
    def answers(module: str, build_id: str) -> dict[int, Resolved]:
        wanted = sorted(offsets[module, build_id])
        if _is_framework_module(module):
            return dict.fromkeys(wanted, Resolved())
        try:
            frames = debug_info.look_up(module, build_id, wanted, started_ns, lambda at: not _is_framework(at))
        except Unusable as error:
            return dict.fromkeys(wanted, Resolved((Found(Site(module, 0, ""), 0),), str(error)))
        return {offset: _users_frames(module, frames[offset]) for offset in wanted}

    def follow(chain: Chain) -> Resolved:
        """The callers end where they are known less well than the innermost frame."""
        frames: list[Found] = []
        note = ""
        for depth, (module, build_id, offset) in enumerate(chain):
            answer = answers(module, build_id)[offset]
            note = note if frames else answer.note
            for frame in answer.frames:
                is_known = frame.site.line or (frame.site.function and not (frames and frames[0].site.line))
                if frames and (not is_known or len(frames) == _MOST_FRAMES):
                    return Resolved(tuple(frames), note)
                frames.append(frame._replace(depth=depth))
        return Resolved(tuple(frames), note)

    return {chain: follow(chain) for chain in chains}


class _Saved(NamedTuple):
    run: str
    chains: dict[Chain, Resolved]


def _read_frame(entry: dict[str, Any]) -> Found:
    site = Site(str(entry["file"]), int(entry["line"]), str(entry["function"]))
    return Found(site, int(entry["depth"]), "takes_lambda" in entry, "is_edited" in entry)


def _spelled(frame: Found) -> dict[str, Any]:
    flags = {flag: True for flag in ("takes_lambda", "is_edited") if getattr(frame, flag)}
    return frame.site._asdict() | {"depth": frame.depth} | flags


def _read_saved(file: Path) -> _Saved:
    """A damaged file counts as empty, since the binaries may still be there."""
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError, OverflowError):
        content = json.loads(file.read_bytes())
        chains = {}
        for entry in content["sites"]:
            chain = tuple(Address(str(module), str(build), int(offset)) for module, build, offset in entry["chain"])
            frames = [entry, *entry.get("callers", ())] if "file" in entry else []
            chains[chain] = Resolved(tuple(map(_read_frame, frames)), str(entry["note"]))
        return _Saved(str(content["run"]), chains)
    return _Saved("", {})


def save(stem: Path, run: str, chains: dict[Chain, Resolved]) -> None:
    """The name ends in a hash of the content, so that ranks with the same sites share one file."""
    import hashlib

    sites = [
        {"chain": chain, "note": note, **(_spelled(frames[0]) if frames else {"depth": 0})}
        | {"callers": list(map(_spelled, frames[1:]))}
        for chain, (frames, note) in sorted(chains.items())
        if not frames or frames[0].site.function  # a later reader may have better luck with the others
    ]
    if not sites:
        return
    content = json.dumps({"version": _VERSION, "run": run, "sites": sites}).encode()
    file = Path(f"{stem}.{hashlib.sha256(content).hexdigest()[:8]}{SUFFIX}")
    with contextlib.suppress(FileExistsError), file.open("xb") as opened:
        opened.write(content)


def offsets_of(test: Callable[[Site], object], folders: Iterable[Path]) -> set[int]:
    """The return addresses that runs in these folders found at such sites, in binaries that have not changed since."""
    candidates = {
        (address, saved.stat().st_mtime_ns)
        for folder in folders
        for saved in folder.glob(f"*{SUFFIX}")
        for chain, (frames, _) in _read_saved(saved).chains.items()
        for site, depth, *_ in frames
        if test(site)
        for address in chain[depth : depth + 1]
    }
    offsets = set()
    for (module, build_id, offset), saved_ns in candidates:
        with contextlib.suppress(Unusable):
            debug_info.open_binary(module, build_id, saved_ns)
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
    """`source` needs its file, its run and its origin, and is told which files have been edited."""
    wanted = set(chains)
    if not wanted:
        return {}
    session, folder = _session.get(None) or Session(), Path(source.file).parent
    if folder not in session.saved:
        session.saved[folder] = list(map(_read_saved, sorted(folder.glob(f"*{SUFFIX}"))))
    if (folder, source.run) not in session.known:
        ours = (saved for saved in session.saved[folder] if saved.run == source.run)
        found = {chain: found for saved in ours for chain, found in saved.chains.items()}
        again = [chain for chain in found if debug_info.is_worth_another_look(found[chain].note)]
        better = {chain: new for chain, new in _look_up(again, source.origin_ns).items() if not new.note}
        session.known[folder, source.run] = found | better
    known = session.known[folder, source.run]
    known |= _look_up([chain for chain in wanted if chain not in known], source.origin_ns)
    result = {chain: known[chain] for chain in wanted}
    session.used.setdefault(source.run, {}).update(result)
    source.edited_files |= {frame.site.file for frames, _ in result.values() for frame in frames if frame.is_edited}
    return result
