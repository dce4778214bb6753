"""Readable kernel names in NVIDIA Nsight, for Kokkos, PyTorch, JAX, CuPy, numba and your own framework."""

__all__ = [
    "Bridge",
    "Connector",
    "Error",
    "Origin",
    "hookimpl",
    "install",
    "mark",
    "profile",
    "region",
    "register",
    "uninstall",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from nvtxbridge._api import (
        Bridge,
        Connector,
        Error,
        Origin,
        hookimpl,
        install,
        mark,
        profile,
        region,
        register,
        uninstall,
    )
else:
    # Every Python under a launcher imports this package, so the public names are loaded at their first use.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from nvtxbridge import _api

        globals().update({public: getattr(_api, public) for public in __all__})
        globals().pop("__getattr__", None)  # while it exists, CPython does not cache look-ups in this module
        return getattr(_api, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


def load_ipython_extension(shell: object) -> None:
    """IPython calls this for `%load_ext nvtxbridge`."""
    from nvtxbridge import _magic

    _magic.load(shell)


def unload_ipython_extension(shell: object) -> None:
    """IPython calls this for `%unload_ext nvtxbridge`."""
    from nvtxbridge import _magic

    _magic.unload(shell)
