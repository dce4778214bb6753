# The build generates this module from c/base/kinds.def and each format.h in c, without the NB_ of their names.

KINDS: list[tuple[str, str, bool]]
STRUCTS: dict[str, tuple[int, list[tuple[str, str, int]]]]  # the size; each field's name, struct code and offset
RECORDING_MAGIC: str
RECORDING_SUFFIX: str
MARKER_KEY: str
STEPS_MAGIC: str
STEPS_SUFFIX: str

def __getattr__(name: str) -> int: ...
