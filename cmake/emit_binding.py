"""Write the C source of the cffi binding: emit_binding.py HEADER OUTPUT."""

import sys
from pathlib import Path

import cffi


def main(header: str, output: str) -> None:
    lines = Path(header).read_text().splitlines()
    builder = cffi.FFI()
    builder.cdef("\n".join(line for line in lines if not line.startswith("#")))
    builder.set_source("nvtxbridge._ffi", '#include "nvtxbridge.h"')
    builder.emit_c_code(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
