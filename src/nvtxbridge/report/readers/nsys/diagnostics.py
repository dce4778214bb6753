"""What nsys says of its own collection."""

import re
from collections.abc import Iterator

from nvtxbridge._messages import decode
from nvtxbridge.report.model.windows import Window
from nvtxbridge.report.readers.nsys.export import ID_MASK, THREAD_BITS, Export

_WARNING, _ERROR = 2, 3
_FAILED_IMPORT = re.compile("Error when processing events|NVTX annotations were discarded")
_NOT_FLUSHED = "Not all NVTX events might have been collected"
_DROPPED = re.compile(r"CUPTI dropped (\d+) records|incomplete CUPTI events dropped:\s*(\d+)")
_CUDA_FAULT = re.compile(r"(CUDA|CUPTI).*(failed|not supported|disabled|not collected)|No CUDA trace")
_FALLS_BACK = "will be collected"  # with a driver that is newer than nsys, which may or may not work
_GRAPHICS = {"OPENGL_WORKLOAD": "OpenGL", "VULKAN_WORKLOAD": "Vulkan", "DX12_WORKLOAD": "Direct3D"}


def _lost_session_files(export: Export) -> bool:
    """nsys keeps the program's output beside its events, and stores it even if it is empty."""
    content = " AND ".join(f"{name} IS NULL" for name in export.optional("ANALYSIS_FILE", "content", "contentId"))
    return bool(
        export.rows("ANALYSIS_FILE", f"SELECT 1 FROM ANALYSIS_FILE WHERE filename LIKE '%stdout.log' AND {content}")
    )


class Diagnostics:
    def __init__(self, export: Export, has_gpu_work: bool, window: Window | None) -> None:
        self._window = window
        rows = export.select("DIAGNOSTIC_EVENT", "timestamp", "globalPid", "severity", "text")
        self._texts = [((pid or 0) >> THREAD_BITS, " ".join(decode(text or b"").split())) for _, pid, _, text in rows]
        warnings = (
            text for row, (_, text) in zip(rows, self._texts, strict=True) if row[2] in (_WARNING, _ERROR, None)
        )
        self._on_cuda = [text for text in dict.fromkeys(warnings) if re.search("CUDA|CUPTI", text)]
        faults = [] if has_gpu_work else list(filter(_CUDA_FAULT.search, self._on_cuda))
        self.cuda_is_in_doubt = bool(faults)
        self._cuda_failed = any(_FALLS_BACK not in text for text in faults)
        # The sampler reports just before time zero too, but about no process.
        self.began_late = any((time or 0) < 0 and (pid or 0) >> THREAD_BITS & ID_MASK for time, pid, *_ in rows)
        self._lost_session_files = _lost_session_files(export)
        self._graphics = [
            name for table, name in _GRAPHICS.items() if export.rows(table, f"SELECT 1 FROM {table} LIMIT 1")
        ]

    def on_missing_cuda(self) -> Iterator[str]:
        """Worth telling only if something failed or the file is empty, since every program without a GPU gets it."""
        if self._on_cuda:
            yield f"nsys collected no GPU work. It says: {' '.join(self._on_cuda)}"

    def notes(self) -> Iterator[str]:
        if self.cuda_is_in_doubt and not self._cuda_failed:
            yield from self.on_missing_cuda()
        if self._graphics:
            yield f"the GPU also worked for {' and '.join(self._graphics)}. Rows and its busy time leave that out."

    def losses(self) -> Iterator[str]:
        if self._lost_session_files:
            yield (
                "nsys's temporary files were removed while it ran, so ranges and GPU work may be missing. "
                "An nsys of another version or container does that when it ends. Set TMPDIR to a folder of its own."
            )
        if any(_FAILED_IMPORT.search(text) for _, text in self._texts):
            yield (
                "nsys failed to import some of its events, so ranges may be missing or have wrong names. "
                "With JAX, profile again with --nvtx-domain-exclude=TSL."
            )
        if self._cuda_failed:
            yield from self.on_missing_cuda()
        counts = [found.groups("0") for _, text in self._texts if (found := _DROPPED.search(text))]
        if records := sum(int(count) for count, _ in counts):
            yield f"CUPTI dropped {records:,} records, so GPU work is missing. Profile a shorter part of the run."
        is_cut_short = self._window and not self._window.first  # such a window ends before the work that is missing
        if (incomplete := sum(int(count) for _, count in counts)) and not is_cut_short:
            yield (
                f"CUPTI dropped {incomplete:,} incomplete events, so the last GPU work is missing. "
                "Wait for the GPU before the collection ends."
            )

    def was_cut_off(self, process: int) -> bool:
        """nsys says the same of every process that outlives a capture range or a window."""
        return not (self.began_late or self._window) and any(
            own == process and text.startswith(_NOT_FLUSHED) for own, text in self._texts
        )
