"""The bridge's own recordings; c/sinks/recording/format.h has the layout."""

from nvtxbridge.report.readers.recording.layout import HEADER_BYTES, MAGIC, SUFFIX
from nvtxbridge.report.readers.recording.process import BY_TIMELINE, Reader
from nvtxbridge.report.readers.recording.records import describe

__all__ = ["BY_TIMELINE", "HEADER_BYTES", "MAGIC", "SUFFIX", "Reader", "describe"]
