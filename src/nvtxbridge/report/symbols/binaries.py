"""The source lines of native launches, and the files that keep them.

The debug information is in the binary, which may be rebuilt or left behind. So a launcher saves what was found in a
`.nvtxsym` file beside the profile, and later readers look there first.
"""

import contextlib
import contextvars
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from nvtxbridge._messages import DAMAGED
from nvtxbridge.report.model.keys import Site
from nvtxbridge.report.model.process import Source

SUFFIX = ".nvtxsym"
_VERSION = 1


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


def _look_up(chains: list[Chain], started_ns: int) -> dict[Chain, Resolved]:
    if not chains:
        return {}
    from nvtxbridge.report.symbols import native_frames  # late: most reports need no binary

    return native_frames.look_up(chains, started_ns)


def _is_worth_another_look(note: str) -> bool:
    from nvtxbridge.report.symbols import debug_info

    return debug_info.is_worth_another_look(note)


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
    with contextlib.suppress(OSError, *DAMAGED):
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
    from nvtxbridge.report.symbols import debug_info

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
        with contextlib.suppress(debug_info.Unusable):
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


def note_used(chains: dict[str, dict[Chain, Resolved]]) -> None:
    """Takes what `remembering` yielded in another process."""
    session = _session.get(None) or Session()
    for run, own in chains.items():
        session.used.setdefault(run, {}).update(own)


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
        again = [chain for chain in found if found[chain].note and _is_worth_another_look(found[chain].note)]
        better = {chain: new for chain, new in _look_up(again, source.origin_ns).items() if not new.note}
        session.known[folder, source.run] = found | better
    known = session.known[folder, source.run]
    known |= _look_up([chain for chain in wanted if chain not in known], source.origin_ns)
    result = {chain: known[chain] for chain in wanted}
    session.used.setdefault(source.run, {}).update(result)
    source.edited_files |= {frame.site.file for frames, _ in result.values() for frame in frames if frame.is_edited}
    return result
