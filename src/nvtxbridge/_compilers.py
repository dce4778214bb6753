"""What `region` and `mark` mean in code that a compiler traces. It runs once, and not when its result does, so a range
there would be false. This holds with or without `install()`, since it must not change what is compiled."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

from nvtxbridge import _imports
from nvtxbridge._guard import Guard
from nvtxbridge._native import calls

is_tracing: Callable[[], bool | None] = bool
"""Whether JAX is building a computation on this thread."""


class _Nothing(contextlib.nullcontext[None]):
    """A region in traced code, as a block or as a decorator."""

    def __call__(self, function: object) -> object:
        return function


_NOTHING = _Nothing()


def _traced_region(
    name: object = None, color: object = None, *, flops: object = None, bytes: object = None, precision: str = "fp32"
) -> object:
    return name if callable(name) else _NOTHING


def _traced_mark(name: str) -> None:
    pass


def _adapt_dynamo(mark: Callable[[str], None]) -> None:
    """Dynamo is to see a nullcontext, the one context manager that it can also leave at a graph break."""
    from torch._dynamo.decorators import substitute_in_graph
    from torch._dynamo.variables.builder import VariableBuilder
    from torch._dynamo.variables.ctx_manager import NullContextVariable

    class RegionVariable(NullContextVariable):  # type: ignore[misc]
        def call_function(self, tx: Any, args: Any, kwargs: Any) -> Any:
            return args[0]

    def as_nullcontext(builder: Any, region: object) -> object:
        builder.install_guards(sys.modules["torch._dynamo.guards"].GuardBuilder.TYPE_MATCH)
        return RegionVariable(source=builder.source)

    substitute_in_graph(calls.region, is_embedded_type=True)(_traced_region)
    substitute_in_graph(mark)(_traced_mark)
    for traces_numpy in (False, True):  # it has a table for each
        VariableBuilder._type_dispatch_impl(traces_numpy).update(
            dict.fromkeys((calls.region, _Nothing), as_nullcontext)
        )


def _adapt_jax() -> None:
    global is_tracing
    from jax import named_scope
    from jax._src.core import eval_trace, trace_ctx
    from jax._src.interpreters.partial_eval import DynamicJaxprTrace

    guard = Guard("jax")

    def builds_computation() -> bool:
        """An eager `grad` or `vmap` has traces too, but its operations really run."""
        trace = trace_ctx.trace
        while trace is not None and trace is not eval_trace and not isinstance(trace, DynamicJaxprTrace):
            trace = getattr(trace, "parent_trace", None)
        return trace is not None and trace is not eval_trace

    def enter_scope(name: str) -> Callable[[], object] | None:
        if trace_ctx.trace is eval_trace or not builds_computation():
            return None
        (scope := named_scope(name)).__enter__()
        return functools.partial(guard.hook(scope.__exit__), None, None, None)

    is_tracing = guard.hook(builds_computation)
    calls.set_tracing_hook(guard.hook(enter_scope))


def prepare(mark: Callable[[str], None]) -> None:
    for module, adapt in (("torch._dynamo", functools.partial(_adapt_dynamo, mark)), ("jax", _adapt_jax)):
        _imports.try_when_imported(module, adapt, f"region() and mark() are not prepared for {module}")
