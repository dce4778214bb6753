"""PyTorch's modules among the regions, and layers that differ only in their index."""

import collections
import re
from collections.abc import Iterable, Mapping, Sequence

from nvtxbridge.report.model.keys import SYMBOL, Key
from nvtxbridge.report.model.paths import MergedPath
from nvtxbridge.report.model.process import ROOT

# The outermost module has the name of its class. In PyTorch's own traces, all have that and a number.
_MODULE = re.compile(r"(?!ProfilerStep#)_?[A-Z]\w*(?<!Backward)(#\d+)?(\.[\w-]+)*")
_INNER = re.compile(r"\.|_\d+$")
_SEPARATOR = re.compile(r"[./]")
_INDEX = re.compile(r"(?<=\.)\d+(?=\.|$)|(?<=[a-z_])\d+(?=\.|$)")
_FEWEST = 3
_STANDS_OUT = 1.5


def is_named_as_one(key: Key, frameworks: Mapping[Key, str]) -> bool:
    """A compiled method, such as `Net.forward`, is too."""
    is_of_torch = frameworks.get(key) in ("torch", "torch.compile")
    return key.kind == "region" and is_of_torch and bool(_MODULE.fullmatch(key.name))


def is_inside_jit(key: Key, frameworks: Mapping[Key, str]) -> bool:
    """Whether it is a scope or a kernel inside a function that JAX compiled."""
    return key.kind in ("region", SYMBOL) and frameworks.get(key) == "jax"


def is_inner_path(key: Key) -> bool:
    """Whether one of PyTorch's names is that of a module inside another."""
    return key.kind == "region" and "." in key.name and bool(_MODULE.fullmatch(key.name))


def _of_regions(paths: Sequence[MergedPath], frameworks: Mapping[Key, str]) -> list[str | None]:
    found: list[str | None] = []
    for path in paths:
        key, around = path.key, None if path.parent == ROOT else found[path.parent]
        is_module = is_named_as_one(key, frameworks) and (not around or _INNER.search(key.name))
        found.append(key.name if is_module and frameworks[key] == "torch" else around)
    return found


def of_paths(paths: Sequence[MergedPath], frameworks: Mapping[Key, str]) -> list[tuple[str, ...]]:
    """For each path: the innermost module that it is or lies inside, or those that a compiled kernel computes."""
    found = []
    for path, around in zip(paths, _of_regions(paths, frameworks), strict=True):
        compiled = path.site.context.modules if path.site else ()
        whole = (((around or "") + name).strip(".") if name.startswith(".") else name for name in compiled)
        found.append(tuple(dict.fromkeys(filter(None, whole))) or ((around,) if around else ()))
    return found


def enclosing(name: str) -> list[str]:
    """A module's path and those around it, outermost first."""
    return [*(name[: separator.start()] for separator in _SEPARATOR.finditer(name) if separator.start()), name]


def common(names: Sequence[str]) -> str | None:
    """The innermost module that holds all of them."""
    shared = [own[0] for own in zip(*map(enclosing, names), strict=False) if len(set(own)) == 1]
    return shared[-1] if shared else None


def title(names: Sequence[str]) -> str:
    """Several modules, as in `net.block.(norm + linear)`."""
    outer = common(names) if len(names) > 1 else None
    if not outer:
        return " + ".join(names)
    inner = [name[len(outer) + 1 :] or "itself" for name in names]
    return f"{max(names, key=len)[: len(outer) + 1]}({' + '.join(inner)})"


def without_indices(name: str) -> str:
    return re.sub(r"(?<=\.)\d+(?=\.|$)", "*", name)


def folded_layers(times: Mapping[str, int]) -> dict[str, str]:
    """Gives `layers.*.mlp` for `layers.0.mlp`. A layer keeps its name if it takes far longer than most of its like."""
    names = {name: name for name in times}
    for depth in range(1, max((name.count(".") for name in times), default=0) + 1):
        alike = collections.defaultdict(lambda: collections.defaultdict(list))  # type: ignore[var-annotated]
        for name, shown in names.items():
            if len(parts := shown.split(".")) > depth and parts[depth].isdecimal():
                alike[".".join(parts[:depth])][parts[depth]].append(name)
        for layers in alike.values():
            own = {index: max(times[name] for name in members) for index, members in layers.items()}
            median = sorted(own.values())[len(own) // 2]
            usual = [index for index in own if own[index] <= _STANDS_OUT * median]
            for name in (name for index in usual for name in layers[index]) if len(usual) >= _FEWEST else ():
                parts = names[name].split(".")
                names[name] = ".".join([*parts[:depth], "*", *parts[depth + 1 :]])
    return names


def pattern_of(names: Iterable[str]) -> str:
    """One pattern for several modules, as in `net.layer*.*.bn*`. It ends where they differ in more than numbers."""
    paths, shown = [_SEPARATOR.sub(r"\0\g<0>", name).split("\0") for name in set(names)], []
    for parts in zip(*paths, strict=False):
        if len(set(parts)) > 1:
            parts = tuple(_INDEX.sub("*", part) for part in parts)
        if len(set(parts)) > 1:
            break
        shown.append(parts[0])
    return "".join(shown)
