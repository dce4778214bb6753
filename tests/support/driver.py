"""A stand-in for the CUDA driver, for the frameworks that cannot launch without one."""

from pathlib import Path

from support import PROGRAMS, need_program, run


def stand_in_driver():
    """Builds it in the working folder, and returns the variables that load it."""
    library = Path("libcuda.so.1").absolute()
    source = PROGRAMS / "stand_in_driver.c"
    run(need_program("gcc"), "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", source, "-o", library)
    return {"LD_PRELOAD": library}
