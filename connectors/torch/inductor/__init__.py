"""Gives each launch in Inductor's generated code the modules and lines that it was made from.

Inductor's caches ignore where a graph came from, so the lines that they hold may be another file's, or out of date.
Dynamo traces the program in every run, though. So all lines and modules are taken from its graph, and what Inductor
keeps is only used to find the operations there. That works alike with a cold and a warm cache, and stores nothing.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from torch.fx import GraphModule

import nvtxbridge

from ..modules import Paths
from . import generated, instances, matching, traced


class _Compilation:
    """One of Dynamo's graphs, with the code that was generated for its forward and backward pass."""

    def __init__(self, bridge: nvtxbridge.Bridge, graph: traced.Graph, roots: list[instances.Root]) -> None:
        self._bridge, self._roots = bridge, roots
        self._matcher: matching.Matcher | None = matching.Matcher(graph)
        self._mapped: list[tuple[generated.Functions, dict[int, nvtxbridge.Origin]]] = []
        self._shared = [root for root in roots if root.witness is None]

    @property
    def has_witnesses(self) -> bool:
        return len(self._shared) < len(self._roots)

    def add(self, compiled: Any, is_backward: bool, is_last: bool) -> None:
        matcher, self._matcher = self._matcher, None
        if not matcher:
            return
        code = generated.read(compiled)
        origins = matcher.origins(code, is_backward)
        if is_last and not is_backward:  # no backward pass follows, as in an optimizer
            origins = {line: one._replace(is_backward=None) for line, one in origins.items()}
        self._mapped.append((code.functions, origins))
        self._map(code.functions, origins)
        self._matcher = None if is_last else matcher

    def _map(self, functions: generated.Functions, origins: dict[int, nvtxbridge.Origin]) -> None:
        for function, lines in functions:
            named = {line: instances.generalized(origins[line], self._shared) for line in lines if line in origins}
            self._bridge.map_lines(function, named)

    def check(self, inputs: Sequence[object]) -> None:
        """A compiled function that takes a module also serves others of its class."""
        for root in self._roots:
            if root.witness and root not in self._shared and not root.witness.is_among(inputs):
                self._shared.append(root)
                for mapped in self._mapped:
                    self._map(*mapped)


class _Thread(threading.local):
    calls: instances.Calls | None = None
    source: tuple[Any, Sequence[object]] | None = None  # the graph that is being compiled, and its inputs
    compilation: _Compilation | None = None


def attach(bridge: nvtxbridge.Bridge, paths: Paths, nn_module: ModuleType) -> None:
    """Begins with Dynamo's part, since Inductor may be imported only after the first graph has been traced."""
    thread = _Thread()
    awaiting_backward: dict[int, _Compilation] = {}  # by graph id: it is compiled when it first runs

    @bridge.guard
    def find_lines_of_compiled_kernels(step: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """All steps share this guard, so that a changed interface costs one message."""
        return step(*args, **kwargs)

    attempt = find_lines_of_compiled_kernels

    def note_call(module_key: str, source: object, tx: Any, mod: Any) -> None:
        if not (thread.calls and thread.calls.are_of(tx.output)):
            thread.calls = instances.Calls(paths, tx.output)
        thread.calls.add(module_key, mod)

    def call_module(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        attempt(note_call, *args, **kwargs)
        return original(*args, **kwargs)

    def compile_graph(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        outer = thread.source, thread.compilation
        try:
            if len(args) > 1 and isinstance(args[0], GraphModule):  # it also calls itself with a wrapper of the graph
                thread.source, thread.compilation = (args[0], args[1]), None
            return original(*args, **kwargs)
        finally:
            thread.source, thread.compilation = outer

    def map_code(compiled: Any, example_inputs: object, constants: object, graph_kwargs: Any) -> _Compilation | None:
        is_backward, graph_id = bool(graph_kwargs["is_backward"]), graph_kwargs.get("graph_id")
        if is_backward:
            if compilation := awaiting_backward.pop(graph_id, None) or thread.compilation:
                compilation.add(compiled, is_backward, is_last=True)
            return None
        if not thread.source:
            return None
        namer = instances.Namer(thread.calls, thread.source[1])
        graph = traced.read(thread.source[0], namer.modules_of)
        thread.compilation = compilation = _Compilation(bridge, graph, namer.roots)
        is_last = bool(graph_kwargs.get("is_inference"))
        compilation.add(compiled, is_backward, is_last)
        if graph_id is not None and not is_last:
            awaiting_backward[graph_id] = compilation
        return compilation

    def watch_inputs(compiled: Any, compilation: _Compilation) -> None:
        run = compiled.current_callable

        def run_watched(inputs: Sequence[object]) -> Any:
            attempt(compilation.check, inputs)
            return run(inputs)

        if compilation.has_witnesses:
            compiled.current_callable = run_watched

    def load(original: Callable[..., Any], compiled: Any, *args: Any, **kwargs: Any) -> Any:
        """It runs after a compilation and after a cache hit, and hides the generated function in CUDA graphs."""
        compilation = attempt(map_code, compiled, *args, **kwargs)
        result = original(compiled, *args, **kwargs)
        if compilation:
            attempt(watch_inputs, compiled, compilation)
        return result

    def attach_compiler(compile_fx: ModuleType) -> None:
        bridge.intercept(compile_fx, "compile_fx", compile_graph)
        bridge.intercept(compile_fx.CompiledFxGraph, "post_compile", load)

    bridge.intercept(nn_module, "record_nn_module_stack", call_module)
    bridge.when_imported("torch._inductor.compile_fx", attach_compiler)
