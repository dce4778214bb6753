"""Splits a label that stands for several kernels, such as the instances of a C++ template."""

import collections
import dataclasses
from collections.abc import Iterator

from nvtxbridge import _instances
from nvtxbridge._messages import decode
from nvtxbridge.report.model.keys import KOKKOS_KERNELS, SYMBOL, Key, Site, place_of, symbol_under
from nvtxbridge.report.model.paths import MergedPath
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.model.summary import AnyReport, summarized

_MOST = 12  # more would crowd a table


def _symbol_of(path: MergedPath) -> str | None:
    """Without a site, a path may hold several instances, which then cannot be told apart."""
    runs = path.totals.symbols
    return max(runs, key=lambda name: runs[name].ns) if runs and (path.site or len(runs) == 1) else None


def _by_symbol(report: Report, paths: list[MergedPath]) -> Iterator[str | None]:
    symbols = [
        name and (decode(report.names.labels.get(Key(name, SYMBOL), b"")) or name) for name in map(_symbol_of, paths)
    ]
    lines, by_offsets = collections.defaultdict(set), {}
    for site, symbol in zip((path.site for path in paths), symbols, strict=True):
        if symbol:
            lines[symbol].add(place_of(site) if site and site.line else None)
        if symbol and site:
            by_offsets[site.context.offsets] = symbol
    names = _instances.tell_apart(lines)
    places = [place for own in lines.values() for place in own]
    if any("lambda#" in name for name in names.values()) and len(lines) == len(places) == len(set(places) - {None}):
        names = {symbol: str(place) for symbol, (place,) in lines.items()}  # a line says more than a lambda's number
    for path, symbol in zip(paths, symbols, strict=True):
        # A range that was only captured in a graph launched nothing, but its replay has the same addresses.
        yield names.get(symbol or (by_offsets.get(path.site.context.offsets, "") if path.site else ""))


def _by_function(paths: list[MergedPath]) -> Iterator[str | None]:
    """Without symbols, only a template's instances can be seen. They share a line."""
    sites = {path.site for path in paths if path.site and path.site.line}
    is_template = len(sites) > len({site[:2] for site in sites})
    names = _instances.tell_apart({site.function for site in sites} if is_template else ())
    return (names.get((path.site or Site("", 0, "")).function) for path in paths)


def _keys(report: Report) -> dict[MergedPath, Key]:
    labels = collections.defaultdict(list)
    for path in report.paths:
        if path.key.kind in KOKKOS_KERNELS and (path.totals.count or path.totals.gpu_count):
            labels[path.key].append(path)
    keys: dict[MergedPath, Key] = {}
    for key, paths in labels.items():
        if len(paths) == 1 or key.name.startswith("Kokkos::"):
            continue
        has_symbols = any(path.totals.symbols for path in paths)
        names = list(_by_symbol(report, paths) if has_symbols else _by_function(paths))
        if 1 < len(set(names) - {None, ""}) <= _MOST:
            named = ((path, name) for path, name in zip(paths, names, strict=True) if name)
            keys |= {path: key._replace(name=_instances.name_of(key.name, name)) for path, name in named}
    return keys


def split(report: AnyReport) -> AnyReport:
    """The report with a row for each instance. It is the same report if no label has several."""
    if not (keys := _keys(report)):
        return report
    labels = {instance: path.key for path, instance in keys.items()}
    frameworks = {instance: report.names.frameworks.get(label, "") for instance, label in labels.items()}
    names = dataclasses.replace(report.names, frameworks=report.names.frameworks | frameworks, instances=labels)
    names.weighted_metrics = dict(names.weighted_metrics)
    for instance, own in {
        (instance, symbol_under(path.key, _symbol_of(path) or "")) for path, instance in keys.items()
    }:
        names.add_metrics(instance, report.names.weighted_metrics.get(own, {}))
    paths = [path.moved(path.parent, keys[path]) if path in keys else path for path in report.paths]
    return summarized(dataclasses.replace(report, paths=paths, names=names))


def note_names(report: Report) -> None:
    """Tells each label's rows the names of their instances."""
    names = collections.defaultdict(set)
    for path, instance in _keys(report).items():
        names[path.key].add(instance.name)
    for row in report.rows:
        row.instances = tuple(names.get(row.key, ()))
