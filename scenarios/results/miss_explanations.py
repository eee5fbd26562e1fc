"""Query a site's tag table, and explain in text why a tag was read or missed."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from ...base.errors import InputError
from ...base.tables.conversion import compute
from ...base.tables.epc_parser import normalize_epcs
from .model import Result
from .read_stage import STAGE_LABELS, ReadStage
from .storage import read_stored_expectations
from .tag_selection import (
    StoredExpectations,
    mark_expected_misses,
    select_missed_tags,
    select_read_strays,
    select_reader_view,
)
from .tag_table import build_tag_table, read_tag_table


class _Template(NamedTuple):
    text: str  # a format string over the columns of the tag table
    advice: str | None


_PEAK_POWER = (
    "Peak power was {power_dbm:.1f} dBm, at {best_s:.2f} s, {distance_m:.1f} m from {antenna}"
)
_REPLY_POWER = (
    "Its peak reply power was {reply_dbm:.1f} dBm. This link needs {needed_reply_dbm:.1f} dBm"
)
_OUT_OF_RANGE_TEMPLATE = _Template(
    "It was on the site from {arrived_s:.2f} s{departure}, and no antenna transmitted within range "
    "of it in that time.",
    "Bring an antenna closer or aim one at it, or widen window_s so that the reader transmits "
    "while it is present.",
)
_TEMPLATES = {
    ReadStage.UNPOWERED: _Template(
        f"{_PEAK_POWER}. "
        "That is {deficit_db:.1f} dB short of the {needed_power_dbm:g} dBm that its chip needs.",
        "Raise the power, aim an antenna at it, or reduce its loss.",
    ),
    ReadStage.FORWARD_INTERFERENCE: _Template(
        "It had power for {total_powered_s:.2f} s, but for {jammed_s:.2f} s of that another "
        "reader's carrier prevented it from decoding this reader.",
        "Give the readers different parts of each round with window_s, or lower their power.",
    ),
    ReadStage.NOT_QUERIED: _Template(
        "It had power for {powered_s:.2f} s, and received no Query in that time.",
        "Shorten dwell_s or poll_s, or keep it in the field for longer.",
    ),
    ReadStage.DESELECTED: _Template(
        "It had power for {powered_s:.2f} s, but its SL flag excluded it from the reader's rounds. "
        "A filter does not match it, or it was powered only after each Select.",
        "Check the reader's filters against its memory, or shorten dwell_s.",
    ),
    ReadStage.FLAG_MISMATCH: _Template(
        "It had power for {powered_s:.2f} s, but its S{session} flag did not match the Query "
        "target, as if it had already been read.",
        'Give this reader a separate session, or set identify = "all" or target = "dual".',
    ),
    ReadStage.WAITING_FOR_SLOT: _Template(
        "It had power for {powered_s:.2f} s and joined the reader's rounds, but its power or the "
        "reader's dwell repeatedly ended before its slot.",
        "Use a faster link, move the tags more slowly, or reduce the number of tags that reply.",
    ),
    ReadStage.REVERSE_INTERFERENCE: _Template(
        "Another reader's carrier masked {drowned:,} of its {replies:,} replies. "
        f"{_REPLY_POWER} without interference.",
        "Put the readers on channels further apart, or give them different window_s.",
    ),
    ReadStage.WEAK_REPLY: _Template(
        "It had power, but {weak:,} of its {replies:,} replies were lost in noise. "
        f"{_REPLY_POWER}.",
        "Use a slower link, a more sensitive reader or more power.",
    ),
    ReadStage.COLLIDED: _Template(
        "It had power for {powered_s:.2f} s, and {collided:,} of its {replies:,} replies collided "
        "with another tag's.",
        "Use a faster link or another q_estimator, or move the tags more slowly.",
    ),
    ReadStage.READ: _Template(
        "Reads: {reads:,}, the first at {first_read_s:.3f} s, the strongest {rssi_dbm:.1f} dBm. "
        f"{_PEAK_POWER}.",
        None,
    ),
}
_FLAG_TIME_RESOLUTION_S = 1e-3
_STAGES_BY_LABEL = {label: stage for stage, label in STAGE_LABELS.items()}


@dataclass(frozen=True)
class Explanation:
    """Why one tag was read or missed.

    Attributes:
        epc: The tag's EPC at the start of the run, in hex.
        group: The name of its group.
        reader: The name of the reader that the explanation refers to.
        cause: The cause of the miss, or None if the tag was read.
        text: The evidence, in sentences.
        advice: A suggested fix, or None if the tag was read.
        facts: The tag's row of the tag table, by column name.
    """

    epc: str
    group: str
    reader: str
    cause: str | None
    text: str
    advice: str | None
    facts: dict[str, Any]


def tags_of(run: Result | str | Path, reader: str | None = None) -> pa.Table:
    """Return the tag table of a site's run.

    Args:
        run: The result of a finished run, or its output directory.
        reader: The name of the reader whose view to return. By default, each tag's row describes
            the reader that came closest to reading it.

    Returns:
        One row per tag, with the columns of tags.parquet.

    Raises:
        InputError: `run` is not a finished run of a site, or has no such reader.
    """
    if not isinstance(run, Result):
        table = read_tag_table(run)
    elif run.tag_outcomes is None:
        raise InputError(
            "this result has no tag outcomes. Pass a finished run of a site, or its directory."
        )
    else:
        table = build_tag_table(run.tag_outcomes)
    return select_reader_view(table, reader)


def get_expectations(run: Result | str | Path) -> StoredExpectations:
    """Return the [[expect]] tables of a result, or of the run in a directory."""
    return run.scenario["expect"] if isinstance(run, Result) else read_stored_expectations(run)


def why(run: Result | str | Path, epc: str, reader: str | None = None) -> list[Explanation]:
    """Explain why a tag was read or missed.

    Args:
        run: The result of a site's finished run, or its output directory.
        epc: The tag's EPC at the start of the run, in hex.
        reader: The name of the only reader to consider.

    Returns:
        One explanation per tag with that EPC; usually there is one.

    Raises:
        InputError: `run` has no tag table, no such tag or no such reader.
    """
    table, normalized_epc = tags_of(run, reader), normalize_epcs(pa.array([epc.strip()]))[0]
    matching_rows = table.filter(compute.equal(table["epc"], normalized_epc))
    if not len(matching_rows):
        candidates = table["epc"].filter(compute.ends_with(table["epc"], normalized_epc.as_py()))
        hint = f"Did you mean {candidates[0]}?" if len(candidates) else "Give the whole EPC in hex."
        raise InputError(f"no tag on this site has the EPC {epc[:130]!r}. {hint}")
    if reader is None:
        matching_rows = mark_expected_misses(matching_rows, get_expectations(run))
    return explain_rows(matching_rows)


def misses(
    run: Result | str | Path, group: str | None = None, reader: str | None = None
) -> pa.Table:
    """Select the tags that no reader read, or that the reader named in an [[expect]] did not.

    Args:
        run: The result of a site's finished run, or its output directory.
        group: The name of the only group to include. By default, all groups except strays.
        reader: The name of the only reader to consider.

    Returns:
        The matching rows of the tag table.

    Raises:
        InputError: `run` has no tag table, no such group or no such reader.
    """
    return select_missed_tags(tags_of(run), get_expectations(run), group, reader)


def strays(run: Result | str | Path, reader: str | None = None) -> pa.Table:
    """Select the stray tags that were read, and those that a `max_strays` expectation counts.

    Args:
        run: The result of a site's finished run, or its output directory.
        reader: The name of the only reader to consider.

    Returns:
        The matching rows of the tag table.

    Raises:
        InputError: `run` has no tag table or no such reader.
    """
    return select_read_strays(tags_of(run), get_expectations(run), reader)


def explain_rows(tag_table: pa.Table) -> list[Explanation]:
    return [build_explanation(row) for row in tag_table.to_pylist()]


def format_explanation_row(explanation: Explanation, read_label: str) -> list[str]:
    """Return the EPC, group, outcome and evidence. The last names one of several readers."""
    prefix = f"{explanation.reader}: " if "by_reader" in explanation.facts else ""
    outcome = explanation.cause or read_label
    return [explanation.epc, explanation.group, outcome, prefix + explanation.text]


def build_explanation(row: dict[str, Any]) -> Explanation:
    """Format the explanation of one `row` of the tag table."""
    if row["power_dbm"] is None:
        template = _OUT_OF_RANGE_TEMPLATE
        departure = " onwards" if row["left_s"] is None else f" to {row['left_s']:.2f} s"
        text = template.text.format(**row, departure=departure)
    else:
        stage = _STAGES_BY_LABEL[row["stage"]]
        template = _TEMPLATES[stage]
        text = template.text.format(
            **row,
            deficit_db=row["needed_power_dbm"] - row["power_dbm"],
            total_powered_s=row["powered_s"] + row["jammed_s"],
        )
        if stage == ReadStage.WEAK_REPLY and row["reply_dbm"] >= row["needed_reply_dbm"]:
            text += " Its replies were not always at that peak."
        if stage == ReadStage.FLAG_MISMATCH and (link := _find_flag_inverter(row)):
            text += (
                f" The reader {link['reader']}, which also uses S{row['session']}, read it at "
                f"{link['first_read_s']:.2f} s and inverted that flag."
            )
    return Explanation(
        row["epc"], row["group"], row["reader"], row["cause"], text, template.advice, row
    )


def _find_flag_inverter(row: dict[str, Any]) -> dict[str, Any] | None:
    """Return the other reader of this session that read the tag before it ignored a Query."""
    last_flagged_s = row.get("last_flagged_s") or math.inf  # an older table lacks the column
    links = [
        link
        for link in row.get("by_reader", ())
        if link["session"] == row["session"]
        and link["reads"]
        and link["first_read_s"] <= last_flagged_s + _FLAG_TIME_RESOLUTION_S
    ]
    return min(links, key=lambda link: link["first_read_s"], default=None)
