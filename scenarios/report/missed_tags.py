"""Build the report's tables of missed tags and their causes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...base.tables.conversion import compute
from ..results.group_table import format_group_rows
from ..results.miss_explanations import explain_rows, format_explanation_row
from ..results.model import Result
from ..results.read_counts import count_round_misses, is_counted_per_round
from ..results.tag_selection import select_missed_tags, select_read_strays

_MAX_LISTED_TAGS = 200

TableRows = Sequence[Sequence[str | None]]


class MissCause(NamedTuple):
    name: str
    tag_count: int
    description: str  # for a site, a suggested fix


class TagListing(NamedTuple):
    """A table of up to `_MAX_LISTED_TAGS` out of `tag_count` tags."""

    title: str
    tag_count: int
    headers: list[str]
    rows: TableRows


class MissSection(NamedTuple):
    """The contents of the report's section on misses."""

    count_header: str
    causes: list[MissCause]
    group_rows: TableRows = ()
    listings: Sequence[TagListing] = ()

    @property
    def miss_count(self) -> int:
        return sum(cause.tag_count for cause in self.causes)


def build_miss_section(result: Result, tag_table: pa.Table | None) -> MissSection | None:
    """Build the section from the most detailed data present, or return None if there is none."""
    if tag_table is not None:
        return _build_from_tag_table(tag_table, result)
    # The rounds do not determine the misses of groups, whose tags come and go within a round.
    if not result.complete or "groups" in result.summary:
        return None
    reader = result.scenario["reader"]
    if "unread" in result.summary:
        return _build_from_unread_ids(result.summary["unread"], bool(reader["filters"]))
    return _build_from_rounds(result)


def _build_from_tag_table(tag_table: pa.Table, result: Result) -> MissSection:
    expectations = result.scenario["expect"]
    missed_tags = select_missed_tags(tag_table, expectations)
    # One cause covers several stages, and each stage has its own advice.
    was_in_range = missed_tags["power_dbm"].is_valid()
    stages = compute.if_else(was_in_range, missed_tags["stage"], "out of range").to_numpy()
    _, first_rows, tag_counts = np.unique(stages, return_index=True, return_counts=True)
    examples = explain_rows(missed_tags.take(first_rows))
    causes = [
        MissCause(example.cause or "", tag_count, example.advice or "")
        for example, tag_count in zip(examples, tag_counts.tolist(), strict=True)
    ]
    causes.sort(key=lambda cause: -cause.tag_count)
    listings = [
        _build_explanation_listing("Missed tags", missed_tags),
        _build_explanation_listing(
            "Strays that were read", select_read_strays(tag_table, expectations)
        ),
    ]
    return MissSection("Tags", causes, list(format_group_rows(result.summary["groups"])), listings)


def _build_explanation_listing(title: str, tag_table: pa.Table) -> TagListing:
    """List evenly spaced rows of `tag_table`, so that every large group is represented."""
    sample_size = min(len(tag_table), _MAX_LISTED_TAGS)
    sample_rows = np.linspace(0, len(tag_table) - 1, sample_size).round().astype(int)
    rows = [
        format_explanation_row(explanation, "read")
        for explanation in explain_rows(tag_table.take(sample_rows))
    ]
    return TagListing(title, len(tag_table), ["EPC", "Group", "Outcome", "Explanation"], rows)


def _build_from_unread_ids(unread_ids: list[str], has_filters: bool) -> MissSection:
    if has_filters:
        name, description = "deselected, or left first", "A filter excluded it, or it left first."
    else:
        name, description = "left before it was read", "It left before an inventory reached it."
    causes = [MissCause(name, len(unread_ids), description)] if unread_ids else []
    rows = [[tag_id] for tag_id in unread_ids[:_MAX_LISTED_TAGS]]
    listing = TagListing("Missed tags", len(unread_ids), ["EPC"], rows)
    return MissSection("Tags", causes, listings=[listing])


def _build_from_rounds(result: Result) -> MissSection | None:
    if (miss_counts := count_round_misses(result)) is None:
        return None
    causes = [
        MissCause(cause.name, tag_count, cause.description)
        for cause, tag_count in miss_counts.most_common()
    ]
    header = "Tags, summed over the rounds" if is_counted_per_round(result) else "Tags"
    return MissSection(header, causes)
