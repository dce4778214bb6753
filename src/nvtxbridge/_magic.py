"""The IPython extension: `%load_ext nvtxbridge`, and then `%%nvtxbridge` at the top of a cell."""

import ast
import contextlib
import shlex
from collections.abc import Iterator
from typing import Any

from nvtxbridge import _install, _native
from nvtxbridge._profile import profile

_USAGE = "%%nvtxbridge [VARIABLE] [SETTING=VALUE ...]"


def _read_line(line: str) -> tuple[str | None, dict[str, str]]:
    """Raises ValueError, so that a mistake stops the cell before it has cost anything."""
    words = shlex.split(line, comments=True)
    variable = words.pop(0) if words and words[0].isidentifier() else None
    known = [setting.name for setting in _native.settings()]
    settings = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not equals or name not in known:
            raise ValueError(f"cannot read {word!r}. Write {_USAGE}; the settings are {', '.join(known)}")
        if fault := _native.fault_in_setting(name, value):
            raise ValueError(f"{word}: {fault}")
        settings[name] = value
    return variable, settings


@contextlib.contextmanager
def _applied(settings: dict[str, str]) -> Iterator[None]:
    before = {name: _install.configure(name, value) for name, value in settings.items()}
    try:
        yield
    finally:
        for name, value in before.items():
            _install.configure(name, value)


def _compile(shell: Any, cell: str) -> list[Any]:
    """The cell's statements, and apart from them a closing expression, whose value the cell shows."""
    source = shell.transform_cell(cell)
    filename = shell.compile.cache(source)  # for tracebacks and call sites
    tree = shell.transform_ast(shell.compile.ast_parse(source, filename))
    if not tree.body or not isinstance(tree.body[-1], ast.Expr):
        return [shell.compile(tree, filename, "exec")]
    last = ast.Expression(tree.body.pop().value)
    return [shell.compile(tree, filename, "exec"), shell.compile(last, filename, "eval")]


def load(shell: Any) -> None:
    from IPython.core.error import UsageError
    from IPython.core.magic import no_var_expand
    from IPython.display import display

    def nvtxbridge(line: str, cell: str) -> object:
        """Profile a cell, and show its report: %%nvtxbridge [VARIABLE] [SETTING=VALUE ...]

        VARIABLE gets the profile() object, whose `.report` has the rows. Settings, such as `sync=on` or
        `include=gemm`, hold for this cell. `output=FOLDER` keeps the recording.
        """
        try:
            variable, settings = _read_line(line)
        except ValueError as error:
            raise UsageError(str(error)) from None
        parts, run = _compile(shell, cell), profile(settings.pop("output", None))
        if variable:
            shell.user_ns[variable] = run
        with _applied(settings), run:
            values = [eval(part, shell.user_global_ns, shell.user_ns) for part in parts]
        display(run)
        return values[-1]

    # Without no_var_expand, IPython would take $ and {} in a regular expression for variables.
    shell.register_magic_function(no_var_expand(nvtxbridge), "cell")
    _install.install()  # now, since Kokkos and SYCL must learn of the bridge before they start


def unload(shell: Any) -> None:
    shell.magics_manager.magics["cell"].pop("nvtxbridge", None)
    _install.uninstall()
