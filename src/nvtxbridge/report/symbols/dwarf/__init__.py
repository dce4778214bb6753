"""The little of ELF and DWARF that the `symbolic` package does not read: split units, and what tells a source file."""
