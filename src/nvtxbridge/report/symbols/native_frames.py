"""From the return addresses of a native launch to the frames outside the frameworks."""

import functools
import itertools
import os
import re
from collections import defaultdict

from nvtxbridge import _native
from nvtxbridge._messages import decode
from nvtxbridge.report.model.keys import Site
from nvtxbridge.report.symbols import debug_info
from nvtxbridge.report.symbols.binaries import Chain, Found, Resolved
from nvtxbridge.report.symbols.debug_info import Unusable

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


def look_up(chains: list[Chain], started_ns: int) -> dict[Chain, Resolved]:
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
