"""The clock that a simulation shares with its readers."""

from dataclasses import dataclass

MAX_TIME_NS = 10**18  # simulated time stops here, after about thirty years


@dataclass
class Clock:
    """Simulated time, and its offset from UTC.

    Attributes:
        now_ns: The time up to which the simulation has run.
        epoch_us: The UTC timestamp of simulated time 0.
    """

    now_ns: int = 0
    epoch_us: int = 0
