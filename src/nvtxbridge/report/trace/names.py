"""Notes what is known of each name that the ranges have."""

from nvtxbridge.report.trace.tables import Trace


def describe(trace: Trace) -> None:
    process = trace.process
    for style in trace.styles.values():
        if style.domain is None:
            process.frameworks[style.key] = style.framework
        else:
            process.frameworks.setdefault(style.key, style.domain)
            process.domains.setdefault(style.key, style.domain or "default")
        if style.label:
            process.labels[style.key] = style.label
