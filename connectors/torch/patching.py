"""For the few slow calls that need more than the range of `bridge.wrap`."""

import functools
from collections.abc import Callable
from typing import Any

import nvtxbridge


def intercept(bridge: nvtxbridge.Bridge, owner: Any, attribute: str, around: Callable[..., Any]) -> None:
    """Until `uninstall()`, calls of a function or method become `around(original, *arguments)`."""
    before = vars(owner)[attribute]
    original = before.__func__ if isinstance(before, classmethod) else before

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    replacement: Any = classmethod(wrapper) if isinstance(before, classmethod) else wrapper

    def restore() -> None:
        if vars(owner).get(attribute) is replacement:
            setattr(owner, attribute, before)

    setattr(owner, attribute, replacement)
    bridge.on_uninstall(restore)
