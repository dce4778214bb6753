from collections.abc import Callable
from typing import Any

FUNCTIONS: int
NODES: int
IGNORED: int
VIEW: int
FENCE: int
SCOPE: int

def find(library: bytes, /) -> str | None:
    """Look up libtorch's functions through a library that links it. Returns the symbol that is missing."""

def start_probe(sequence_number: int, /) -> None: ...
def finish_probe(node: object, /) -> str | None:
    """Returns what was not as expected. The other functions may be used once it has returned None."""

def probe_tensor(address: int, own_keys: int, plain_keys: int, /) -> bool:
    """Turn the shapes on, if tensors are laid out as expected. c/hosts/torch/shapes.h describes the arguments."""

def connect() -> None: ...
def disconnect() -> None: ...
def define(namespace: int, name: bytes, role: int, label: bytes, /) -> None:
    """Give one of PyTorch's names another role or label than it would get."""

def hook_modules(
    module_type: type,
    call: Callable[..., Any],
    getattr: Callable[..., Any],
    known: dict[int, Any],
    name: Callable[[Any, int], int | None],
    adopt: Callable[[Any, str], None],
    set_eval_frame: Callable[[Any], Any],
    /,
) -> None:
    """Put a region around each `call` of a module. `known` has a tuple by each module's id, whose first item is
    from `module_name`, or 0 for no region. Where that is None or missing, `name` is called with the module and the
    id of its caller. `adopt` is called with the owner and the name of each unknown module that `getattr` returns."""

def module_name(path: bytes, /) -> int: ...
def enter_compilation(label: bytes, /) -> None: ...
def leave_compilation(label: bytes, /) -> None:
    """Takes the very object that `enter_compilation` got."""

def set_checkpoint(number: int, /) -> int:
    """The nodes that this thread makes from now on belong to this checkpoint, or with 0 to none. Returns the last."""

def recomputation_scope() -> int:
    """For a checkpoint that begins here. It is 0 while nothing is marked."""

def recompute(scope: int, checkpoint: int, function: Callable[..., Any], /, *arguments: Any) -> Any:
    """Call the function in a region of its own, outside the backward node that needs its results."""

def wait_for_device() -> None:
    """Does nothing while a graph is captured."""

def sample_memory(sample: Callable[[], None] | None, /) -> None:
    """Have the main thread call `sample` after operators."""
