"""Format the table of read counts by group, for both the command line and the report."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ...base.formatting import format_integer, format_percent
from .model import GroupSummary, ReadCounts

GROUP_HEADERS = ("Group", "Tags", "Read", "Read rate", "Not read")


def format_group_rows(groups: Sequence[GroupSummary]) -> Iterator[list[str | None]]:
    """Yield a row per group, followed by a row per reader if there are several readers."""
    for group in groups:
        yield _format_row(format_group_name(group["name"], group["stray"]), group)
        if len(group["by_reader"]) > 1:
            for reader in group["by_reader"]:
                yield _format_row(f"\xa0\xa0by {reader['name']}", reader)


def format_group_name(name: str, is_stray: bool) -> str:
    return f"{name} (stray)" if is_stray else name


def _format_row(label: str, counts: ReadCounts) -> list[str | None]:
    read_rate = None if counts["read_rate"] is None else format_percent(counts["read_rate"])
    return [
        label,
        format_integer(counts["tags"]),
        format_integer(counts["read"]),
        read_rate,
        format_cause_counts(Counter(counts["missed"])),
    ]


def format_cause_counts(cause_counts: Counter[str]) -> str:
    """Format the nonzero counts in descending order, as in "5 collided, 2 deselected"."""
    return ", ".join(f"{count:,} {cause}" for cause, count in cause_counts.most_common() if count)
