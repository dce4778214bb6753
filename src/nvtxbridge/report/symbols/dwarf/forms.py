"""How DWARF 2 to 5 encodes values. The numbers are those of the standard's chapter 7."""

from typing import Any

from nvtxbridge.report.symbols.dwarf.elf import string_at

ADDR, STRING, STRP, REF_ADDR, LINE_STRP, IMPLICIT_CONST, RNGLISTX = 0x01, 0x08, 0x0E, 0x10, 0x1F, 0x21, 0x23
ADDRX = frozenset((0x1B, 0x29, 0x2A, 0x2B, 0x2C, 0x1F01))
STRX = frozenset((0x1A, 0x25, 0x26, 0x27, 0x28, 0x1F02))
LOCAL_REFERENCES = frozenset(range(0x11, 0x16))
UNSIGNED = frozenset((0x0F, 0x15, 0x1A, 0x1B, 0x22, RNGLISTX, 0x1F01, 0x1F02))
_SIGNED, _INDIRECT = 0x0D, 0x16
_OFFSETS = (STRP, REF_ADDR, 0x17, 0x1D, LINE_STRP, 0x1F20, 0x1F21)
_BY_SIZE = {
    0: (0x19, IMPLICIT_CONST),
    1: (0x0B, 0x0C, 0x11, 0x25, 0x29),
    2: (0x05, 0x12, 0x26, 0x2A),
    3: (0x27, 0x2B),
    4: (0x06, 0x13, 0x1C, 0x28, 0x2C),
    8: (ADDR, 0x07, 0x14, 0x20, 0x24),
    16: (0x1E,),
}
_BLOCK_LENGTHS = {0x03: 0x05, 0x04: 0x06, 0x09: 0x0F, 0x0A: 0x0B, 0x18: 0x0F}
SIZES = {
    offset_size: {form: size for size, forms in _BY_SIZE.items() for form in forms}
    | dict.fromkeys(_OFFSETS, offset_size)
    for offset_size in (4, 8)
}
"""Of the forms that have one size, by the size of an offset."""


class Cursor:
    def __init__(self, data: bytes, at: int = 0, offset_size: int = 4) -> None:
        self.data, self.at, self.offset_size = data, at, offset_size

    def fixed(self, size: int) -> int:
        self.at += size
        if self.at > len(self.data):
            raise ValueError("a section is cut off")
        return int.from_bytes(self.data[self.at - size : self.at], "little")

    def unsigned(self) -> int:
        value = 0
        for shift in range(0, 133, 7):
            byte = self.data[self.at]
            self.at += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise ValueError("a number has no end")

    def signed(self) -> int:
        start, value = self.at, self.unsigned()
        return value - (1 << 7 * (self.at - start)) if self.data[self.at - 1] & 0x40 else value

    def string(self) -> bytes:
        found = string_at(self.data, self.at)
        self.at += len(found) + 1
        return found

    def end_of_unit(self) -> int:
        """Reads the length with which a unit begins. That also tells the size of its offsets."""
        length, self.offset_size = self.fixed(4), 4
        if length == 0xFFFFFFFF:
            length, self.offset_size = self.fixed(8), 8
        return self.at + length

    def value(self, form: int) -> Any:
        """None for a block."""
        while form == _INDIRECT:
            form = self.unsigned()
        if (size := SIZES[self.offset_size].get(form)) is not None:
            return self.fixed(size)
        if form in UNSIGNED:
            return self.unsigned()
        if form == _SIGNED:
            return self.signed()
        if form == STRING:
            return self.string()
        length = self.value(_BLOCK_LENGTHS[form])
        self.at += length
        return None
