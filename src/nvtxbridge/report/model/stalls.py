"""Time in which the GPU had nothing to do, by its cause."""

from typing import NamedTuple


class Stall(NamedTuple):
    times: int = 0
    idle_ns: int = 0


class Stalls(NamedTuple):
    """What the CUDA calls directly inside one range cost the GPU."""

    launch: Stall = Stall()
    """It finished a short kernel sooner than the host could launch the next."""
    sync: Stall = Stall()
    """The host waited for it, or for a copy from it, and only then prepared more work."""
    allocation: Stall = Stall()
    """The host freed device memory and allocated it again."""

    @staticmethod
    def merged(parts: "list[Stalls]") -> "Stalls":
        return Stalls(*(Stall(*map(sum, zip(*cause, strict=True))) for cause in zip(*parts, strict=True)))
