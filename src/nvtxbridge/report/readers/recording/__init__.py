"""The bridge's own recordings; docs/recording.md has the layout."""

from nvtxbridge.report.readers.recording.layout import HEADER_BYTES, MAGIC, SUFFIX
from nvtxbridge.report.readers.recording.totals import describe, read

__all__ = ["HEADER_BYTES", "MAGIC", "SUFFIX", "describe", "read"]
