"""Names for what the bridge did not name: other people's ranges, and kernels that have only their symbol."""

import collections
import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

from nvtxbridge import _native
from nvtxbridge._messages import decode
from nvtxbridge.report.model.keys import SYMBOL, Key


def shortened(label: bytes) -> str:
    return decode(label if _native.missing else _native.name_of(label))


class Symbol(NamedTuple):
    """A kernel's name in the three forms that Nsight keeps."""

    mangled: bytes
    demangled: bytes
    short: bytes


class Named(NamedTuple):
    key: Key
    label: bytes


@functools.lru_cache(maxsize=1 << 14)  # every rank has the same kernels
def _name(symbol: Symbol) -> tuple[str, str, bytes]:
    """Its name without and with a signature, and its label."""
    # GCC's demangling is the same for nsys and ncu, and free of the ids that nvcc makes up for one build.
    label = symbol.mangled if _native.missing else _native.name_of(symbol.mangled, "full")
    if label == symbol.mangled:
        label = symbol.demangled or symbol.short
    name = shortened(label)
    return re.sub(r"^void |\([^()]*\)$", "", name), name, label


def name_symbols(symbols: Iterable[Symbol]) -> dict[Symbol, Named]:
    """The name rules leave a short signature as it is, but only overloads need it."""
    names = {symbol: _name(symbol) for symbol in symbols}
    meanings = collections.Counter(bare for bare, _, _ in set(names.values()))
    return {
        symbol: Named(Key(bare if meanings[bare] == 1 else signed, SYMBOL), label)
        for symbol, (bare, signed, label) in names.items()
    }
