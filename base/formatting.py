"""Format counts, percentages and durations for reports and messages."""


def format_integer(number: float) -> str:
    """Round `number` and add thousands separators."""
    return f"{number:,.0f}"


def format_count(count: int, noun: str) -> str:
    """Format `count` followed by `noun`, in the plural unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage. Only exactly 0 and 1 appear as 0% and 100%."""
    if 0.9995 <= fraction < 1 or 0 < fraction < 0.0005:
        return "over 99.9%" if fraction > 0.5 else "under 0.1%"
    return f"{fraction:.1%}".replace("100.0", "100")


def format_duration(duration_us: float) -> str:
    """Format `duration_us` in s, ms or µs, whichever suits its magnitude."""
    if duration_us >= 1e6:
        return f"{duration_us / 1e6:,.2f} s"
    return f"{duration_us / 1e3:.1f} ms" if duration_us >= 1e3 else f"{max(duration_us, 0):.0f} µs"
