"""Mutates a recording and reads it in every way. Anything but nvtxbridge.Error is a finding.

Coverage-guided, with atheris installed: `python tests/fuzz/recording.py -max_total_time=600 CORPUS`.
Recordings in that folder become seeds too.
"""

import io
import random
import struct
import sys
import tempfile
import warnings
from pathlib import Path

FIXTURE = Path(__file__).parents[1] / "data/version1.nvtxrec"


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
            write(load(file.name, by="thread"), io.StringIO())
            for name in FORMATS:
                write(report, io.StringIO(), name)
        except Error as error:
            if file.name not in str(error):
                raise
            return False
    return True


def compact_seed(recording=FIXTURE):
    """A recording without its padding, so that mutations land on bytes that mean something."""
    data = recording.read_bytes()
    (offset,), chunks = struct.unpack_from("<Q", data, 16), b""
    while offset < len(data):
        sort, size, used = struct.unpack_from("<III", data, offset)
        chunks += struct.pack("<III116x", sort, 128 + used, used) + data[offset + 128 : offset + 128 + used]
        offset += size
    return data[:16] + struct.pack("<QQ", 296, 296 + len(chunks)) + data[32:296] + chunks


def count_readable_mutants(original, tries):
    chance, readable = random.Random(1), 0
    used = [index for index in range(8, len(original)) if any(original[index - 4 : index + 4])]
    for _ in range(tries):
        data = bytearray(original)
        for index in chance.sample(used, chance.randint(1, 4)):
            data[index] = chance.choice([0, 1, 2, 0x7F, 0x80, 0xFF, chance.randrange(256)])
        readable += read_in_every_way(bytes(data))
    return readable


if __name__ == "__main__":
    import gc
    import types

    import atheris

    assert read_in_every_way(compact_seed())
    for recording in [FIXTURE, *Path(sys.argv[-1]).glob("*.nvtxrec")]:
        Path(sys.argv[-1], f"{recording.stem}.seed").write_bytes(compact_seed(recording))
    for found in gc.get_objects():
        if type(found) is types.FunctionType and (found.__module__ or "").startswith("nvtxbridge.report"):
            atheris.instrument_func(found)
    atheris.Setup(sys.argv, read_in_every_way)
    atheris.Fuzz()
