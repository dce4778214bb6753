"""The file that holds a report of Nsight Compute: its compression, and the blocks that ncu-report does not show."""

import contextlib
import io
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from nvtxbridge._compression import import_zstd
from nvtxbridge._messages import Error

MAGIC, COMPRESSED_MAGIC = b"NVR\0", b"\x28\xb5\x2f\xfd"
_SOURCE_COUNT, _PAYLOAD_SIZE = 1, 5  # fields of a block's header


def is_report(file: Path) -> bool:
    """An .ncu-repz is a report in a zstd stream. One that cannot be opened is known by its suffix."""
    with file.open("rb") as opened:
        if opened.read(len(MAGIC)) == MAGIC:
            return True
    zstd = import_zstd()
    with contextlib.suppress(zstd.ZstdError, EOFError), zstd.open(file) as stream:
        return bool(stream.read(len(MAGIC)) == MAGIC)
    return file.suffix == ".ncu-repz"


@contextlib.contextmanager
def uncompressed(file: Path) -> Iterator[Path]:
    """ncu-report goes by the suffix, and reads a wrongly named or cut-off .ncu-repz as empty."""
    with file.open("rb") as opened:
        is_compressed = opened.read(4) == COMPRESSED_MAGIC
    if not is_compressed and file.suffix != ".ncu-repz":
        yield file
        return
    zstd = import_zstd()
    with tempfile.TemporaryDirectory(prefix="nvtxbridge-", ignore_cleanup_errors=True) as folder:
        plain = Path(folder, "report.ncu-rep")
        try:
            with (zstd.open if is_compressed else open)(file, "rb") as source, plain.open("wb") as target:
                shutil.copyfileobj(source, target)
        except (zstd.ZstdError, EOFError) as error:
            raise Error(f"{file} is cut off or damaged: {error}") from error
        yield plain


def actions(file: Path, shown_as: Path) -> list[Any]:
    if not _is_whole(file):
        raise Error(f"{shown_as} is cut off")
    try:
        import ncu_report
    except ImportError as error:
        raise Error(f"reading {shown_as} needs NVIDIA's ncu-report package: pip install ncu-report") from error
    try:
        return [action for stream in ncu_report.load_report(str(file)) for action in stream]
    except Exception as error:
        raise Error(f"{shown_as} is cut off, damaged or newer than the ncu-report package: {error}") from error


def _varint(stream: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = int.from_bytes(stream.read(1), "little")
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """Of a protocol buffer whose fields are all varints or length-delimited."""
    stream = io.BytesIO(message)
    while tag := _varint(stream):
        value = _varint(stream)
        yield tag >> 3, stream.read(min(value, len(message))) if tag & 7 == 2 else value


def _message(opened: BinaryIO, size: int) -> bytes:
    length = int.from_bytes(opened.read(4), "little")
    return opened.read(min(length, size))


def _blocks(opened: BinaryIO, size: int) -> Iterator[tuple[int, int]]:
    """With the file at each block's payload: the number of modules that this begins with, and the block's end."""
    opened.seek(4)
    yield 0, (end := 8 + int.from_bytes(opened.read(4), "little"))  # the file's own header
    while end < size:
        opened.seek(end)
        length = int.from_bytes(opened.read(4), "little")
        header = {field: value for field, value in _fields(opened.read(min(length, size))) if isinstance(value, int)}
        end += 4 + length + header.get(_PAYLOAD_SIZE, 0)
        yield header.get(_SOURCE_COUNT, 0), end


def _is_whole(file: Path) -> bool:
    """ncu-report reads a cut-off file as far as it goes, in silence."""
    size = file.stat().st_size
    with file.open("rb") as opened:
        return max(end for _, end in _blocks(opened, size)) == size


def cubins(file: Path) -> Iterator[bytes]:
    """The machine code of the modules whose kernels were profiled."""
    size = file.stat().st_size
    with file.open("rb") as opened:
        for count, _ in _blocks(opened, size):
            for _ in range(min(count, size)):
                values = (value for _, value in _fields(_message(opened, size)))
                yield from (value for value in values if isinstance(value, bytes) and value.startswith(b"\x7fELF"))
