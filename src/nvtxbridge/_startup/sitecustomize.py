# The launchers put this folder on PYTHONPATH, so every Python that the program starts runs this file: also
# one without nvtxbridge, and also Python 2, which is why it has no annotations.
import os
import sys


def _run_users_sitecustomize():
    # type: () -> None
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != here]
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if "sitecustomize" not in str(error):
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)
        sys.modules["_nvtxbridge_startup"] = this  # Python 2 empties a module that nothing refers to


def _attach_connectors():
    # type: () -> None
    try:
        from nvtxbridge import _native, install

        if not _native.missing:  # as in the Python inside ncu, which cannot load extension modules
            install()
    except (ImportError, SyntaxError):
        pass
    except Exception as error:
        sys.stderr.write("nvtxbridge: no connector is attached in " + sys.executable + ": " + str(error) + "\n")


def _give_way_to_the_script(imported):
    # type: (set[str]) -> None
    """The script's folder is not on sys.path yet. Its own calendar.py, say, must still win over the standard one."""
    from importlib.machinery import PathFinder

    script = (getattr(sys, "argv", None) or [""])[0]
    if os.path.exists(script) and PathFinder.find_spec("__main__", [os.path.abspath(script)]):
        place = os.path.abspath(script)  # a folder or a zip
    else:
        place = os.path.dirname(os.path.realpath(script)) if os.path.isfile(script) else ""
    packages = {name.partition(".")[0] for name in imported} - {"nvtxbridge"}
    hidden = {package for package in packages if getattr(PathFinder.find_spec(package, [place]), "origin", None)}
    for name in imported:
        if name.partition(".")[0] in hidden:
            del sys.modules[name]


try:
    _run_users_sitecustomize()
finally:
    _before = set(sys.modules)
    _attach_connectors()
    if sys.version_info >= (3, 4):
        _give_way_to_the_script(set(sys.modules) - _before)
