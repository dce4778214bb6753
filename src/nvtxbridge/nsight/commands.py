"""The command lines of nsys and ncu: which options they have, and which make the bridge's names appear."""

import functools
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from nvtxbridge import _display, _native
from nvtxbridge._messages import Error

BOOLEANS = ("false", "true", "off", "on", "no", "yes", "0", "1")  # in pairs: false, then true
# With XLA's ranges in a report, nsys 2025.3 fails to import it, and leaves ranges missing and names wrong.
_XLA_DOMAIN = "TSL"
CHOOSING_A_PART = {  # the options by which a profiler collects only a part of the run
    "nsys": (("-c", "--capture-range"), ("-y", "--delay"), ("-d", "--duration"), ("-Y", "--start-later")),
    "ncu": (("--profile-from-start",), ("--disable-profiler-start-stop",)),
}
SOURCE_SECTION = "SourceCounters"


class Profiler(NamedTuple):
    name: str
    suffixes: tuple[str, ...]  # the default first
    with_value: frozenset[str]
    with_optional: Mapping[str, tuple[str, ...]]  # the profiler takes their values only after =
    switches: frozenset[str]


NSYS = Profiler(
    "nsys",
    (".nsys-rep",),
    frozenset(
        """-b --backtrace -c --capture-range --capture-range-end --command-file --cpuctxsw --cuda-event-trace
        --cuda-flush-interval --cuda-graph-trace --cuda-memory-usage --cuda-um-cpu-page-faults
        --cuda-um-gpu-page-faults --cudabacktrace -d --duration -e --env-var --export --flush-on-cudaprofilerstop
        --gpu-metrics-devices --gpu-metrics-frequency --gpu-metrics-set --gpuctxsw --kill --mpi-impl -n
        --inherit-environment --nic-metrics --nvtx-domain-exclude --nvtx-domain-include --osrt-threshold -p
        --nvtx-capture --python-sampling --python-sampling-frequency --pytorch --resolve-symbols
        -s --sample --sampling-period --session-new --stats -t --trace --trace-fork-before-exec -w --show-output
        --wait -x --stop-on-exit -y --delay""".split()
    ),
    {
        "--python-backtrace": ("cuda", "none"),
        **dict.fromkeys(("--cuda-trace-all-apis", "-Y", "--start-later"), BOOLEANS),
    },
    frozenset(),
)
NCU = Profiler(
    "ncu",
    (".ncu-rep", ".ncu-repz"),
    frozenset(
        """--app-replay-buffer --app-replay-match --app-replay-mode --apply-rules --cache-control --call-stack-type
        --check-exit-code --clock-control --config-file-path --devices --filter-mode --graph-profiling
        --import-source -k --kernel-name --kernel-id --kernel-name-base --kill -c --launch-count -s --launch-skip
        --launch-skip-before-match --log-file --metrics --nvtx-exclude --nvtx-include --nvtx-push-pop-scope --page
        --print-details --print-kernel-base --print-nvtx-rename --print-summary --print-units --profile-from-start
        --replay-mode --rule --section --section-folder --set --source-folders --target-processes
        --target-processes-filter -t --trace""".split()
    ),
    {},
    frozenset(
        """--call-stack --csv --disable-profiler-start-stop --forward-signals --null-stdin --nvtx --print-fp
        --print-rule-details --quiet --verbose""".split()
    ),
)
PROFILERS = {"nsys": NSYS, "ncu": NCU}


def is_true(text: str) -> bool:
    return text.lower() in BOOLEANS[1::2]


class Launch(NamedTuple):
    symbol: str  # mangled
    number: int  # among the launches of that function after the warm-up, from 1


@dataclass
class Request:
    """What the user asked of a profiler."""

    options: list[str] = field(default_factory=list)
    domain: str = "nvtxbridge"
    region: str | None = None
    kernel: str | None = None
    focus: str | None = None  # the region that the library puts around the launches of one line or function
    focus_narrows: bool = False  # only the launches of `kernel` inside that region count, and not all of both
    symbol: str | None = None  # a regular expression that the kernel's own symbol must match too
    skip: int | None = None
    count: int | None = None
    force: bool = False
    inside: bool = False
    launches: list[Launch] = field(default_factory=list)  # for `ncu --top`
    launches_before: int = 0  # of any kernel, in the warm-up
    mpi: str | None = None  # the implementation that the program uses

    @functools.cached_property
    def from_file(self) -> list[str]:
        """nsys's --command-file: words between spaces, without quoting, on lines that do not start with #."""
        name = _value(self.options, ("--command-file",))
        lines = os.fsdecode(Path(name).read_bytes()).splitlines() if name else []
        return [word for line in lines if not line.startswith("#") for word in line.split()]

    def value(self, *names: str) -> str | None:
        """An option's value, from the command line or else from the command file."""
        given = _value(self.options, names)
        return _value(self.from_file, names) if given is None else given

    def has(self, *names: str) -> bool:
        return self.value(*names) is not None


def _value_start(option: str, names: tuple[str, ...]) -> int | None:
    """Where the value begins in --name=value or -nvalue; the option's length if the value follows it."""
    for name in names:
        if option == name or option.startswith(f"{name}=") or (len(name) == 2 and option.startswith(name)):
            return len(name) + option.startswith(f"{name}=")
    return None


def _place(options: list[str], names: tuple[str, ...]) -> tuple[int, int] | None:
    """The index of the word that holds an option's value, and where in that word it begins."""
    for index, option in enumerate(options):
        if (start := _value_start(option, names)) is not None:
            return (index + 1, 0) if option in names and index + 1 < len(options) else (index, start)
    return None


def _value(options: list[str], names: tuple[str, ...]) -> str | None:
    place = _place(options, names)
    return options[place[0]][place[1] :] if place else None


def _with_value(options: list[str], names: tuple[str, ...], value: str) -> list[str]:
    """nsys refuses an option that is given twice, but lets the command line override the command file."""
    if not (place := _place(options, names)):
        return [*options, f"{names[-1]}={value}"]
    index, start = place
    return [*options[:index], options[index][:start] + value, *options[index + 1 :]]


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


def traced_apis(request: Request) -> list[str]:
    listed = request.value("-t", "--trace") or ("cuda,mpi" if request.mpi else "cuda")
    return [api for api in listed.split(",") if api != "none"]


def _tracing(request: Request) -> list[str]:
    """The user's options, with what the bridge's names need."""
    trace, exclude = ("-t", "--trace"), ("--nvtx-domain-exclude",)
    traced = traced_apis(request)
    options = _with_value(request.options, trace, ",".join(dict.fromkeys([*traced, "nvtx"])))
    if "mpi" in traced and request.mpi and not request.has("--mpi-impl"):
        options.append(f"--mpi-impl={request.mpi}")
    if any(api.startswith("cuda") for api in traced) and not request.has("--cuda-graph-trace"):
        options.append("--cuda-graph-trace=node")
    wants_xla = request.domain == _XLA_DOMAIN or (request.value("-p", "--nvtx-capture") or "").endswith(
        f"@{_XLA_DOMAIN}"
    )
    # nsys takes either list but not both. One of domains to include leaves XLA's out, unless the user named it.
    if wants_xla or request.has("--nvtx-domain-include"):
        return options
    excluded = filter(None, re.split(r"(?<!\\),", request.value(*exclude) or ""))
    return _with_value(options, exclude, ",".join(dict.fromkeys([*excluded, _XLA_DOMAIN])))


def nsys_arguments(request: Request, output: str) -> list[str]:
    arguments = ["profile", *_tracing(request), f"--output={output}"]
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
    elif request.value("-c", "--capture-range") in (None, "none"):
        return arguments
    if not request.has("--capture-range-end"):  # by default nsys kills the program when the range ends
        arguments.append("--capture-range-end=stop")
    return arguments


def _ncu_filters(request: Request) -> Iterator[str]:
    """ncu profiles what matches any of them."""

    def escaped(name: str) -> str:
        return re.sub(r"([@,\[\]/*+])", r"\\\1", name)

    domain = "" if request.domain == "default" else f"{escaped(request.domain)}@"
    outer = "" if request.region is None else f"{escaped(request.region)}/*/"
    if request.focus is not None and not request.focus_narrows:
        yield f"{domain}{outer}{escaped(request.focus)}/"
    if request.kernel is not None:
        focus = f"{escaped(request.focus or '')}/" if request.focus_narrows else ""
        yield f"{domain}{outer}{focus}{escaped(request.kernel)}]"  # ] is the top of the stack
        yield _ncu_filter_as_shown(request, request.kernel)
    elif request.focus is None and request.region is not None:
        yield f"{domain}{escaped(request.region)}/"


def _domain_pattern(request: Request) -> str:
    return "" if request.domain == "default" else f"^{_display.literal(request.domain)}$@"


def _ncu_filter_as_shown(request: Request, name: str) -> str:
    """A table may shorten a name further. Another version may also have shortened the label differently, or left it
    whole, but the hash is the same."""
    present = name if _native.missing else os.fsdecode(_native.name_of(os.fsencode(name)))
    outer = "" if request.region is None else f"^{_display.literal(request.region)}$/*/"
    outer += f"^{_display.literal(request.focus or '')}$/" if request.focus_narrows else ""
    wanted = _display.pattern(present if " ~" in present and " ~" not in name else name)
    return f"regex:{_domain_pattern(request)}{outer}^{wanted}$]"  # ncu 2026.1 would also match a part of a name


def _looking_inside(request: Request) -> list[str]:
    """Naming a section turns ncu's default set off."""
    arguments = [] if request.has("--set", "--section", "--metrics") else ["--set", "basic"]
    if not any(word.endswith(SOURCE_SECTION) for word in request.options):
        arguments += ["--section", SOURCE_SECTION]
    if not request.has("--import-source"):
        arguments += ["--import-source", "yes"]
    return arguments


def _choosing_launches(request: Request) -> list[str]:
    """ncu takes only one --kernel-id, so it also profiles each kernel at the other kernels' numbers. It counts them
    from the end of the skipped launches, and counts none that NVTX excludes."""
    for option in ("-k", "--kernel-name", "--kernel-name-base", "--kernel-id", "--launch-skip-before-match"):
        if request.has(option):
            raise Error(f"--top chooses the launches itself, so it cannot go with {option}")
    symbols = "|".join(dict.fromkeys(re.sub(r"\W", ".", launch.symbol) for launch in request.launches))
    numbers = "|".join(dict.fromkeys(str(launch.number) for launch in request.launches))
    chosen = ["--kernel-name-base", "mangled", "--kernel-id", f"::regex:^({symbols})$:^({numbers})$"]
    compilers = [
        "--nvtx-exclude",
        f"regex:{_domain_pattern(request)}^(compile|autotune) .*$/",
    ]  # their tuning differs from run to run
    return [*chosen, *compilers, "--launch-skip-before-match", str(request.launches_before)]


def ncu_arguments(request: Request, output: str) -> list[str]:
    arguments = [] if request.has("--nvtx") else ["--nvtx"]
    if not request.has("--print-nvtx-rename"):
        arguments += ["--print-nvtx-rename", "kernel"]
    if filters := list(_ncu_filters(request)):
        if request.has("--nvtx-include"):
            raise Error(
                "--kernel and --region cannot go with --nvtx-include, since ncu would profile what matches either. "
                "Narrow the choice with --region or --nvtx-exclude"
            )
        arguments += [word for each in filters for word in ("--nvtx-include", each)]
    if request.symbol is not None:
        if request.has("-k", "--kernel-name", "--kernel-name-base", "--kernel-id"):
            raise Error(
                "an instance in --kernel sets ncu's --kernel-name, so it cannot go with that; give the label alone"
            )
        arguments += ["--kernel-name-base", "demangled", "--kernel-name", f"regex:{request.symbol}"]
    for own, short, number in (("skip", "-s", request.skip), ("count", "-c", request.count)):
        if number is not None:
            if request.has(short, f"--launch-{own}"):
                raise Error(f"--{own} sets ncu's --launch-{own}, so it cannot go with that or {short}")
            arguments += [f"--launch-{own}", str(number)]
    arguments += _choosing_launches(request) if request.launches else []
    arguments += _looking_inside(request) if request.inside or request.launches else []
    return [*arguments, *_without_trace(request.options), "--export", output, *["--force-overwrite"] * request.force]


def inherits_environment(request: Request) -> bool:
    return is_true(request.value("-n", "--inherit-environment") or "true")


def program_environment(profiler: Profiler, request: Request) -> dict[str, str] | None:
    """What nsys's -n and -e would give the program, with the bridge's own settings. None without those options."""
    inherits = inherits_environment(request)
    if profiler is not NSYS or (inherits and not request.has("-e", "--env-var")):
        return None
    kept = {name: value for name, value in os.environ.items() if inherits or name.startswith("NVTXBRIDGE_")}
    pairs = (pair.partition("=") for pair in (request.value("-e", "--env-var") or "").split(","))
    return kept | {name: value for name, equals, value in pairs if equals}


def captures_everything(request: Request) -> bool:
    """Whether nsys collects from the program's start to its end."""
    values = (request.value(*names) for names in CHOOSING_A_PART["nsys"])
    return request.region is None and all(value in (None, "none", "0", "false") for value in values)


def waiting_for_cuda_profiler(profiler: Profiler, request: Request) -> list[str]:
    """The options without which the `capture` setting would do nothing."""
    if profiler is NSYS:
        return [] if request.has("-c", "--capture-range") else ["--capture-range=cudaProfilerApi"]
    return [] if request.has("--profile-from-start") else ["--profile-from-start", "off"]


def start_options(request: Request, help_text: str) -> list[str]:
    """The user's options that `nsys start` takes. Only a session's first start has them from `nsys profile`."""
    own = ("--output", "--force-overwrite", "--session", "--session-new", "--help")
    listed = re.findall(r"^\t(?:(-\w), )?(--[\w-]+)", help_text, re.MULTILINE)
    values = {long: request.value(*filter(None, (short, long))) for short, long in listed if long not in own}
    return [f"{name}={value}" for name, value in values.items() if value is not None]
