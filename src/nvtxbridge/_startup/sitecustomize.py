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


try:
    _run_users_sitecustomize()
finally:
    _attach_connectors()
