"""Write the C source of the cffi binding: emit_binding.py OUTPUT HEADER..."""

import sys
from pathlib import Path

import cffi


def main(output: str, *headers: str) -> None:
    builder = cffi.FFI()
    for header in headers:
        lines = Path(header).read_text(encoding="utf-8").splitlines()
        builder.cdef("\n".join(line for line in lines if not line.startswith("#")))
    builder.set_source("nvtxbridge._ffi", "".join(f'#include "{header}"\n' for header in headers))
    builder.emit_c_code(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
