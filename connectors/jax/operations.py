"""What XLA's metadata says of one operation: its scopes, its direction and its stack."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

_Item = TypeVar("_Item")

# What JAX puts between the program's own scopes: jitted functions, control flow and the subscripts of einsum.
_OWN_SCOPES = re.compile(
    r"(?<![^/])(jit\([^/]*\)|while(/body|/cond|/body_pred)?|cond/branch_\d+_fun|cond(?=/$)|(closed|core)_call"
    r"|eval_jaxpr|checkpoint|rematted_computation|custom_[jv][vj]p_call|shard_map|[^/]*->[^/]*)/"
)
_TRANSFORMED = re.compile(r"\b(?:jvp|transpose|vmap)\(((?:[^()]|jit\([^()]*\))*)\)")


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    columns: tuple[int, int]


Stack = tuple[Frame, ...]
"""Innermost first."""


class Operation(NamedTuple):
    scope: str = ""
    """Its named scopes, such as `Net/layers_1/attention`."""
    direction: str = ""
    """`forward` or `backward` in code that is differentiated."""
    primitive: str = ""
    stack: Stack = ()


def without_repeats(items: Sequence[_Item]) -> tuple[_Item, ...]:
    """JAX repeats a run of scopes or frames in a checkpoint's backward pass, and Flax a scope for a base class."""
    kept: list[_Item] = []
    for item in items:
        is_known = item in kept
        kept.append(item)
        for size in range(1, len(kept) // 2 + 1) if is_known else ():
            if kept[-size:] == kept[-2 * size : -size]:
                del kept[-size:]
                break
    return tuple(kept)


@functools.lru_cache(maxsize=1 << 12)
def named(op_name: str) -> Operation:
    """Takes a name such as `jit(step)/transpose(jvp(Net))/up/dot_general`. Of several, the first counts."""
    path, _, primitive = op_name.partition(";")[0].rpartition("/")
    direction = "backward" if "transpose(" in path else "forward" if "jvp(" in path else ""
    while (plain := _TRANSFORMED.sub(r"\1", path)) != path:
        path = plain
    if re.fullmatch(r"jit\(.*\)", primitive):  # what is left of a call
        primitive = "jit"
    scopes = filter(None, _OWN_SCOPES.sub("", f"{path}/").split("/"))
    return Operation("/".join(without_repeats(list(scopes))), direction, primitive)
