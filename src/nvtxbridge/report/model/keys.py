"""What tells one row from another."""

import os
import re
from typing import NamedTuple

from nvtxbridge._kinds import KERNEL_KINDS

_VIEW = re.compile(r"Kokkos::View::(?:initialization|destruction) \[(.*)\]")
_OWN_FENCE = re.compile(r"Kokkos::|SharedAllocationRecord|(Host|Cuda\w*|HIP\w*|SYCL\w*)Space\b")
_COMPILATION = re.compile(r"compile (.+?)(?:#(\d+))?(?:\(.*\))?")
_BACKWARD_NODE = re.compile(
    r"(\w+Backward\d+|(torch::autograd::)?AccumulateGrad|CompiledFunctionBackward)(, (seq|op_id) = .*)?"
    r"|autograd::engine::evaluate_function: .*"
)


class Function(NamedTuple):
    """A connector numbers the different functions that have one name; see `Bridge.compilation_label`."""

    name: str
    number: int


class Key(NamedTuple):
    name: str
    kind: str

    @property
    def is_kokkos_fence(self) -> bool:
        """One of Kokkos' own. A fence that the program calls without a label has a name which says so."""
        return self.kind == "fence" and bool(_OWN_FENCE.match(self.name)) and "Unnamed" not in self.name

    @property
    def view_label(self) -> str | None:
        """For a kernel that initializes or destroys a Kokkos View."""
        found = _VIEW.match(self.name) if self.kind in KERNEL_KINDS else None
        return found and found[1]

    @property
    def is_backward_node(self) -> bool:
        return bool(_BACKWARD_NODE.fullmatch(self.name))

    @property
    def is_input(self) -> bool:
        """The range in which PyTorch's DataLoader hands out a batch."""
        return self.name.startswith("enumerate(DataLoader)#")

    @property
    def is_communication(self) -> bool:
        return self.name.startswith(("nccl", "c10d::", "_c10d_functional::", "record_param_comms", "gloo:"))

    @property
    def compiled_function(self) -> Function | None:
        found = _COMPILATION.fullmatch(self.name) if self.kind == "compile" else None
        return found and Function(found[1], int(found[2] or 1))


OUTSIDE = Key("(outside any range)", "none")
WALL = Key("(wall time)", "wall")
KOKKOS_KERNELS = ("for", "reduce", "scan")
SYMBOL = "gpu"
"""The kind of a GPU kernel that no kernel range names. Its name is its own shortened symbol."""
TRANSFER = "gpu copy"
"""The kind of a copy or fill on the GPU that no kernel or copy range names."""
SAMPLE = "sample"
"""The kind of a look at the host's stack. It is no range, and has no row."""
WORK = "work"
"""The kind of a mark that tells the work of a range. It has no row either."""
UNNAMED = (SYMBOL, TRANSFER)
WHOLE_GRAPH = Key("CUDA graph", SYMBOL)
COPY_TO_HOST = Key("copy Device-to-Host", TRANSFER)
JAX_UPLOAD = Key("jax.device_put", "copy")
COPY_TO_DEVICE = Key("copy Host-to-Device", TRANSFER)
COPY_ON_DEVICE = Key("copy Device-to-Device", TRANSFER)
NAMING_KINDS = frozenset((*KERNEL_KINDS, "compile"))
"""A kernel inside such a range needs no name of its own. A compiler's trial runs count as compilation."""


def symbol_under(label: Key, symbol: str) -> Key:
    """Stands for the launches of one GPU kernel under one label. It has metrics, and no row."""
    return Key(f"{label.name}\x1f{symbol}", label.kind)


class Context(NamedTuple):
    """What is known of a site beside its line."""

    callers: tuple["Site", ...] = ()
    """The frames outside it, innermost first."""
    through: tuple["Site", ...] = ()
    """The frames inside it, of wrappers or of an installed package, innermost first."""
    own: "Site | None" = None
    """For a line of an installed package: the user's own line that led there."""
    is_in_main_package: bool = False
    """That own line leads to most of the program's lines, as a call of `generate()` does."""
    is_compiled: bool = False
    """A compiler made the kernel from this line."""
    modules: tuple[str, ...] = ()
    """For a compiled kernel: the modules that it computes. A path that begins with a dot is relative."""
    is_backward: bool | None = None
    """None for a kernel that is in neither pass of a training."""
    fused: tuple["Site", ...] = ()
    """For a compiled kernel: the lines of its other operations."""
    offsets: tuple[int, ...] = ()
    """Its return addresses, which keep the instances of a C++ template apart even without debug information."""
    shape: str = ""
    """Only for `--by shape`."""


class _Line(NamedTuple):
    file: str
    line: int
    function: str


class Site(_Line):
    """Where a range was begun. Without debug information the line is 0, and the file is the binary.

    Two sites on one line are equal, whatever their contexts."""

    context = Context()

    def within(self, context: Context) -> "Site":
        site = Site(*self)
        site.context = context
        return site

    @property
    def to_change(self) -> "Site":
        """Advice is for the user's own line, unless that stands for most of the program."""
        return self if self.context.is_in_main_package else self.context.own or self


def with_shape(site: Site | None, shape: str) -> Site:
    site = site or Site("", 0, "")
    return site.within(site.context._replace(shape=shape))


def place_of(site: Site) -> str:
    file = os.path.basename(site.file)
    return f"{file}:{site.line}" if site.line else f"{site.function}()" if site.function else file


class Frame(NamedTuple):
    """One step of a call path."""

    key: Key
    site: Site | None = None


def is_kokkos_kernel(symbol: bytes) -> bool:
    return b"Kokkos" in symbol and b"_parallel_launch" in symbol
