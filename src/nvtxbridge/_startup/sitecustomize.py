# The launchers put this folder on PYTHONPATH, so every Python that the program starts runs this file: also
# one without nvtxbridge, and also Python 2, which is why it has no annotations.
import importlib
import os
import sys

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_THIS = sys.modules[__name__]  # Python 2 empties a module that nothing refers to


def _run_users_sitecustomize():
    # type: () -> None
    """With this folder off the path, reloading a blank module of this name finds the user's."""
    sys.path[:] = [entry for entry in sys.path if entry.split(os.sep)[-2:] != ["nvtxbridge", "_startup"]]
    sys.modules[__name__] = blank = type(sys)(__name__)
    try:
        (getattr(importlib, "reload", None) or reload)(blank)  # type: ignore[name-defined] # noqa: F821
    except Exception:
        sys.modules[__name__] = _THIS
        if hasattr(blank, "__file__"):  # otherwise the user has none
            raise


def _borrow_the_launchers_package():
    # type: () -> None
    """See _isolated.py."""
    from importlib.machinery import PathFinder

    folders = os.environ.get("NVTXBRIDGE_PACKAGES", "").split(os.pathsep)
    if folders[0] != os.path.dirname(_PACKAGE):  # not set, or set by another install's launcher
        folders = [os.path.dirname(_PACKAGE)]

    class Finder:
        @staticmethod
        def find_spec(name, path=None, target=None):  # type: ignore[no-untyped-def]
            spec = PathFinder.find_spec(name, folders) if name == "nvtxbridge" else None
            if spec:
                spec.submodule_search_locations = [os.path.join(folder, name) for folder in folders]
            return spec

    sys.meta_path.insert(0, Finder)
    try:
        from nvtxbridge import _isolated
    finally:
        sys.meta_path.remove(Finder)
    _isolated.lender = folders


def _own_package():
    # type: () -> str | None
    """The folder of this Python's own nvtxbridge. A folder that merely has that name is none."""
    for finder in sys.meta_path:
        spec = finder.find_spec("nvtxbridge", None) if hasattr(finder, "find_spec") else None
        if spec:
            return spec.origin and os.path.dirname(spec.origin)
    return None


def _start_the_bridge():
    # type: () -> None
    try:
        own = _own_package()
        if not own:
            _borrow_the_launchers_package()
        elif own != _PACKAGE:
            # Its binding must meet its own library, before Kokkos loads the launcher's under the same name.
            from nvtxbridge import _native  # noqa: F401
        from nvtxbridge import _install

        getattr(_install, "start_under_launcher", _install.install)()  # version 0.1 has only install()
    except ImportError:  # as in the Python inside ncu, which has only a part of the standard library
        pass
    except Exception as error:
        sys.stderr.write("nvtxbridge: no connector is attached in " + sys.executable + ": " + str(error) + "\n")


try:
    _run_users_sitecustomize()
finally:
    if sys.version_info >= (3, 10):
        _start_the_bridge()
