"""The settings as flags, and the variables that a launcher gives its program."""

import argparse
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from nvtxbridge import _environment, _native
from nvtxbridge._messages import Error, warn


def add_flags(parser: argparse.ArgumentParser, without: Sequence[str] = ()) -> None:
    group = parser.add_argument_group("settings (also NVTXBRIDGE_<NAME>)")
    for setting in _native.settings():
        if setting.name in without:
            continue
        default = f" (default: {setting.default.replace(',', ', ')})" if setting.default else ""
        shape = (
            {"metavar": setting.argument} if setting.argument else {"nargs": "?", "const": "on", "metavar": "on|off"}
        )
        group.add_argument(f"--{setting.name}", dest=setting.variable, help=setting.help + default, **shape)  # type: ignore[arg-type]


def chosen(options: argparse.Namespace) -> dict[str, str]:
    """The flags that were given, as variables. A bad one stops the launch, before the program has cost anything."""
    variables = {}
    for setting in _native.settings():
        if (value := getattr(options, setting.variable, None)) is not None:
            if fault := _native.fault_in_setting(setting.name, value):
                raise Error(f"--{setting.name} {value}: {fault}")
            variables[setting.variable] = value
    return variables


def for_hosts(environ: Mapping[str, str], *hosts: Callable[[Mapping[str, str]], dict[str, str]]) -> dict[str, str]:
    """The program may well use only the hosts that can be reached."""
    changes: dict[str, str] = {}
    for host in hosts:
        try:
            changes |= host(environ)
        except _environment.UnusablePath as error:
            warn(str(error))
    return changes


def run_id(job: _native.Job | None, folder: Path | None) -> str:
    """`folder` is the one that the run shares with others, if it does."""
    if not job:
        return _environment.new_run_id()
    if chosen := os.environ.get("NVTXBRIDGE_RUN"):
        return chosen
    from nvtxbridge.report import runs  # late: `nvtxbridge env` needs no reader

    return runs.run_of_rank(folder, job.id, job.rank, job.size) if folder else job.id


def launch_environment(options: argparse.Namespace, environ: Mapping[str, str]) -> dict[str, str]:
    """What must change in `environ`, which is what the program would get without the bridge."""
    from nvtxbridge.nsight import programs

    if environ.get("NVTX_DISABLE"):
        warn("NVTX_DISABLE is set, so the bridge marks nothing")
    # A newer Kokkos warns of the old variable, so that is left out where the program is known not to need it.
    for_kokkos = functools.partial(_environment.for_kokkos, old_kokkos=not programs.has_new_kokkos(options.command))
    return for_hosts(environ, for_kokkos, _environment.for_sycl, _environment.for_python) | chosen(options)
