"""Write the C source of the cffi binding: emit_binding.py OUTPUT HEADER..."""

import sys
from pathlib import Path

import declarations


def main(output: str, *headers: str) -> None:
    builder = declarations.parse(*headers)
    builder.set_source("nvtxbridge._ffi", "".join(f'#include "{header}"\n' for header in headers))
    builder.emit_c_code(output)
    # An isolated install lends the program its cffi under a private name; see _isolated.py.
    code = Path(output).read_text()
    Path(output).write_text(code.replace('ImportModule("_cffi_backend")', 'ImportModule("nvtxbridge._cffi_backend")'))


if __name__ == "__main__":
    main(*sys.argv[1:])
