"""Checkpoints with `use_reentrant=False`. They run their forward again inside whichever backward node first needs one
of its tensors, although that work is not the node's."""

import functools
import itertools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import nvtxbridge

from . import _callbacks

_numbers = itertools.count(1)


def attach(bridge: nvtxbridge.Bridge, checkpoint: ModuleType) -> None:
    def begin(original: Callable[..., None], hook: Any, frame: Any) -> None:
        original(hook, frame)
        if scope := _callbacks.recomputation_scope():
            number = next(_numbers)
            frame.recompute_fn = functools.partial(_callbacks.recompute, scope, number, frame.recompute_fn)
            hook.nvtxbridge_outer = _callbacks.set_checkpoint(number)

    def end(original: Callable[..., None], hook: Any, *exception: object) -> None:
        if hasattr(hook, "nvtxbridge_outer"):
            _callbacks.set_checkpoint(hook.nvtxbridge_outer)
        return original(hook, *exception)

    bridge.intercept(checkpoint._checkpoint_hook, "__init__", begin)
    bridge.intercept(checkpoint._checkpoint_hook, "__exit__", end)
