"""Finding NVIDIA Nsight. This needs no native library."""

from nvtxbridge.nsight.discovery import Install, find, find_all

__all__ = ["Install", "find", "find_all"]
