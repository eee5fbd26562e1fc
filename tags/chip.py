"""Tag chip parameters that the standard leaves to the vendor."""

from dataclasses import dataclass, fields

from ..base.errors import InputError
from ..phy.replies import MAX_EPC_WORDS

# Inclusive limits, set by the standard or by the maximum frame length.
_VALID_RANGES = {
    "epc_words": (1, MAX_EPC_WORDS),
    "user_words": (0, 255),
    "s1_persistence_s": (0.5, 5),
    "persistence_s": (2, 1e9),
    "t2_limit_tpri": (20, 32),
    "write_ms": (0, 20),
    "clock_variation": (0, 1),
    "t1_variation": (0, 1),
}


@dataclass(frozen=True)
class Chip:
    """The chip model that all tags of a population share.

    Attributes:
        epc_words: EPC capacity in 16-bit words, 1 to 31. Adding a longer EPC increases it.
        user_words: User memory size in 16-bit words, 0 to 255.
        s1_persistence_s: Seconds that S1 stays B, with or without power, 0.5 to 5.
        persistence_s: Seconds that S2, S3 and SL persist without power, at least 2.
        t2_limit_tpri: Timeout for an ACK or Req_RN, in backscatter periods, 20 to 32.
        write_ms: Milliseconds from a write, erase, lock or kill to its delayed reply, 0 to 20.
        clock_variation: Maximum BLF error of a tag, as a fraction of the tolerance, 0 to 1.
        t1_variation: Maximum T1 error of a tag, as a fraction of the tolerance, 0 to 1.

    Raises:
        InputError: If a value is outside its range.
    """

    epc_words: int = 8
    user_words: int = 32
    s1_persistence_s: float = 2.0
    persistence_s: float = 10.0
    t2_limit_tpri: float = 20
    write_ms: float = 3.0
    clock_variation: float = 0.0
    t1_variation: float = 0.0

    def __post_init__(self) -> None:
        for field in fields(self):
            value, (minimum, maximum) = getattr(self, field.name), _VALID_RANGES[field.name]
            if not minimum <= value <= maximum:
                raise InputError(
                    f"{field.name} is {value}, but must be from {minimum:g} to {maximum:g}. "
                    f"Try {field.name} = {field.default}."
                )
