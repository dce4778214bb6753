"""The zstd module, which is imported only when a file needs it."""

import sys
from typing import Any


def import_zstd() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd
