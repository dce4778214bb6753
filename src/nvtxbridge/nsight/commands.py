"""The command lines of nsys and ncu: which options they have, and which make the bridge's names appear."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from nvtxbridge._messages import Error


class Profiler(NamedTuple):
    name: str
    suffix: str
    with_value: frozenset[str]
    switches: frozenset[str]


NSYS = Profiler(
    "nsys",
    ".nsys-rep",
    frozenset(
        """-b --backtrace -c --capture-range --capture-range-end --command-file --cpuctxsw --cuda-event-trace
        --cuda-flush-interval --cuda-graph-trace --cuda-memory-usage --cuda-trace-all-apis --cuda-um-cpu-page-faults
        --cuda-um-gpu-page-faults --cudabacktrace -d --duration -e --env-var --export --flush-on-cudaprofilerstop
        --gpu-metrics-devices --gpu-metrics-frequency --gpu-metrics-set --gpuctxsw --kill --mpi-impl -n
        --inherit-environment --nic-metrics --nvtx-domain-exclude --nvtx-domain-include --osrt-threshold -p
        --nvtx-capture --python-backtrace --python-sampling --python-sampling-frequency --pytorch --resolve-symbols
        -s --sample --sampling-period --session-new --stats -t --trace --trace-fork-before-exec -w --show-output
        --wait -x --stop-on-exit -Y --start-later -y --delay""".split()
    ),
    frozenset(),
)
NCU = Profiler(
    "ncu",
    ".ncu-rep",
    frozenset(
        """--app-replay-buffer --app-replay-match --app-replay-mode --apply-rules --cache-control --call-stack-type
        --check-exit-code --clock-control --config-file-path --devices --filter-mode --graph-profiling
        --import-source -k --kernel-name --kernel-id --kernel-name-base --kill -c --launch-count -s --launch-skip
        --launch-skip-before-match --log-file --metrics --nvtx-exclude --nvtx-include --nvtx-push-pop-scope --page
        --print-details --print-kernel-base --print-nvtx-rename --print-summary --print-units --profile-from-start
        --replay-mode --rule --section --section-folder --set --source-folders --target-processes
        --target-processes-filter -t --trace""".split()
    ),
    frozenset(
        """--call-stack --csv --disable-profiler-start-stop --forward-signals --null-stdin --nvtx --print-fp
        --print-rule-details --quiet --verbose""".split()
    ),
)


@dataclass
class Request:
    """What the user asked of a profiler."""

    options: list[str] = field(default_factory=list)
    domain: str = "nvtxbridge"
    region: str | None = None
    kernel: str | None = None
    skip: int | None = None
    count: int | None = None
    force: bool = False

    def has(self, *names: str) -> bool:
        return any(_value_start(option, names) is not None for option in self.options)


def _value_start(option: str, names: tuple[str, ...]) -> int | None:
    """Where the value begins in --name=value or -nvalue; the option's length if the value follows it."""
    for name in names:
        if option == name or option.startswith(f"{name}=") or (len(name) == 2 and option.startswith(name)):
            return len(name) + option.startswith(f"{name}=")
    return None


def _with_nvtx_traced(options: list[str]) -> list[str]:
    for index, option in enumerate(options):
        start = _value_start(option, ("-t", "--trace"))
        if start is None:
            continue
        place, start = (index + 1, 0) if start == len(option) and index + 1 < len(options) else (index, start)
        traced = [api for api in options[place][start:].split(",") if api != "none"]
        changed = options[place][:start] + ",".join(dict.fromkeys([*traced, "nvtx"]))
        return [*options[:place], changed, *options[place + 1 :]]
    return ["--trace=cuda,nvtx", *options]


def _without_trace(options: list[str]) -> list[str]:
    """Guides print `ncu -t nvtx`, but -t is nsys's."""
    kept = []
    remaining = iter(options)
    for option in remaining:
        start = _value_start(option, ("-t", "--trace"))
        if start is None:
            kept.append(option)
        elif start == len(option):
            next(remaining, None)
    return kept


def nsys_arguments(request: Request, output: str) -> list[str]:
    arguments = ["profile", *_with_nvtx_traced(request.options), f"--output={output}"]
    if request.force:
        arguments.append("--force-overwrite=true")
    if request.region is not None:
        if request.has("-c", "--capture-range", "-p", "--nvtx-capture"):
            raise Error("--region sets nsys's capture range, so it cannot go with -c or -p")
        if '"' in request.region + request.domain:
            raise Error('nsys cannot capture a range with " in its name; --capture NAME can')
        region, domain = (re.sub(r"([@\\])", r"\\\1", name) for name in (request.region, request.domain))
        arguments += [
            "--capture-range=nvtx",
            f"--nvtx-capture={region}" + ("" if domain == "default" else f"@{domain}"),
        ]
    elif not request.has("-c", "--capture-range"):
        return arguments
    # By default nsys kills the program when the range ends.
    return arguments + ["--capture-range-end=stop"] * (not request.has("--capture-range-end"))


def _ncu_filter(request: Request) -> str:
    def escaped(name: str) -> str:
        return re.sub(r"([@,\[\]/*+])", r"\\\1", name)

    domain = "" if request.domain == "default" else f"{escaped(request.domain)}@"
    if request.kernel is None:
        return f"{domain}{escaped(request.region or '')}/"
    outer = "" if request.region is None else f"{escaped(request.region)}/*/"
    return f"{domain}{outer}{escaped(request.kernel)}]"  # ] is the top of the stack


def ncu_arguments(request: Request, output: str) -> list[str]:
    arguments = [] if request.has("--nvtx") else ["--nvtx"]
    if not request.has("--print-nvtx-rename"):
        arguments += ["--print-nvtx-rename", "kernel"]
    if request.region is not None or request.kernel is not None:
        arguments += ["--nvtx-include", _ncu_filter(request)]
    for own, short, number in (("skip", "-s", request.skip), ("count", "-c", request.count)):
        if number is not None:
            if request.has(short, f"--launch-{own}"):
                raise Error(f"--{own} sets ncu's --launch-{own}, so it cannot go with that or {short}")
            arguments += [f"--launch-{own}", str(number)]
    return [*arguments, *_without_trace(request.options), "--export", output, *["--force-overwrite"] * request.force]


def waiting_for_cuda_profiler(profiler: Profiler, request: Request) -> list[str]:
    """The options without which the `capture` setting would do nothing."""
    if profiler is NSYS:
        return [] if request.has("-c", "--capture-range") else ["--capture-range=cudaProfilerApi"]
    return [] if request.has("--profile-from-start") else ["--profile-from-start", "off"]
