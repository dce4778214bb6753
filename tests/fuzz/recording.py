"""Mutates a recording and reads it in every way. Anything but nvtxbridge.Error is a finding.

Coverage-guided, with atheris installed: `python tests/fuzz/recording.py -max_total_time=600 CORPUS`.
"""

import io
import sys
import tempfile
import warnings
from pathlib import Path


def read_in_every_way(data):
    from nvtxbridge import Error
    from nvtxbridge.report import diff, load, write
    from nvtxbridge.report.writers import FORMATS

    with tempfile.NamedTemporaryFile() as file, warnings.catch_warnings():
        warnings.simplefilter("error")
        Path(file.name).write_bytes(data)
        try:
            report = load(file.name)
            diff(report, report)
            for name in FORMATS:
                write(report, io.StringIO(), name)
        except Error as error:
            if file.name not in str(error):
                raise
            return False
    return True


if __name__ == "__main__":
    import atheris

    with atheris.instrument_imports(include=["nvtxbridge.report"]):
        read_in_every_way(Path(__file__).parents[1].joinpath("data/version1.nvtxrec").read_bytes())
    atheris.Setup(sys.argv, read_in_every_way)
    atheris.Fuzz()
