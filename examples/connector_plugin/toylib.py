"""A toy framework, which knows nothing of nvtxbridge."""

from collections.abc import Callable

allocation_hooks: list[Callable[[int], None]] = []


class Kernel:
    def __init__(self, symbol: str) -> None:
        self.symbol = symbol

    def __call__(self, values: list[float]) -> float:
        return sum(values)


def upload(values: list[float]) -> list[float]:
    for hook in allocation_hooks:
        hook(8 * len(values))
    return list(values)
