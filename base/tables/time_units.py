"""Time units, and their spellings in column headers."""

UNIT_NS = {"ns": 1.0, "us": 1e3, "ms": 1e6, "s": 1e9}

# In the form that `normalize_column_name` returns, in which µ is u.
UNIT_SPELLINGS = {
    "ms": ("ms", "msec", "millis", "millisecond", "milliseconds"),
    "us": ("us", "usec", "micros", "microsecond", "microseconds"),
    "ns": ("ns", "nsec", "nanos", "nanosecond", "nanoseconds"),
    "s": ("s", "sec", "secs", "second", "seconds"),
}
UNIT_BY_SPELLING = {
    spelling: unit for unit, spellings in UNIT_SPELLINGS.items() for spelling in spellings
}


def parse_time_unit(spelling: str) -> str | None:
    """Return the key of `UNIT_NS` that `spelling` names in any letter case, or None."""
    return UNIT_BY_SPELLING.get(spelling.casefold().replace("μ", "u"))
