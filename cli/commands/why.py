"""`gen2emu why`."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path

import click

from ..options import DIRECTORY, json_option
from ..output.console import print_json, print_table


@click.command()
@click.argument("directory", metavar="DIR", type=DIRECTORY)
@click.argument("epc", required=False)
@click.option("--group", help="Without an EPC: list this group's misses, even for a stray group.")
@click.option("--reader", help="Consider only this reader.")
@click.option(
    "--limit",
    "max_tag_count",
    type=click.IntRange(min=0),
    default=10,
    show_default=True,
    help="Maximum number of misses, and of strays, to list.",
)
@json_option
def command(
    directory: Path,
    epc: str | None,
    group: str | None,
    reader: str | None,
    max_tag_count: int,
    as_json: bool,
) -> None:
    """Explain why a tag was missed, or list the misses and strays.

    DIR is a site's run, from `gen2emu run --out DIR`.
    """
    if epc is None:
        _print_misses_and_strays(directory, group, reader, max_tag_count, as_json)
    elif group is None:
        _print_tag_explanations(directory, epc, reader, as_json)
    else:
        raise click.UsageError("give an EPC or --group, not both.")


def _print_tag_explanations(directory: Path, epc: str, reader: str | None, as_json: bool) -> None:
    from ...scenarios.results.miss_explanations import build_explanation, why

    explanations = why(directory, epc, reader)
    if as_json:
        print_json({"tags": list(map(asdict, explanations))})
        return
    for explanation in explanations:
        click.echo(f"{explanation.epc} ({explanation.group}): {explanation.cause or 'read'}")
        other_reader_views = [
            build_explanation(explanation.facts | link_columns)
            for link_columns in explanation.facts.get("by_reader", [])
            if link_columns["reader"] != explanation.reader
        ]
        for view in (explanation, *other_reader_views):
            prefix = f"{view.reader}, {view.cause or 'read'}: " if other_reader_views else ""
            click.echo(f"  {prefix}{view.text}")
        if explanation.advice:
            click.echo(f"  {explanation.advice}")


def _print_misses_and_strays(
    directory: Path, group: str | None, reader: str | None, max_tag_count: int, as_json: bool
) -> None:
    from ...scenarios.results.group_table import format_cause_counts
    from ...scenarios.results.miss_explanations import (
        explain_rows,
        format_explanation_row,
        get_expectations,
        tags_of,
    )
    from ...scenarios.results.tag_selection import select_missed_tags, select_read_strays

    tag_table, expectations = tags_of(directory), get_expectations(directory)
    missed_tags = select_missed_tags(tag_table, expectations, group, reader)
    read_strays = tag_table.slice(0, 0)
    if group is None:
        read_strays = select_read_strays(tag_table, expectations, reader)
    cause_counts = Counter(missed_tags["cause"].to_pylist())
    miss_explanations = explain_rows(missed_tags.slice(0, max_tag_count))
    stray_explanations = explain_rows(read_strays.slice(0, max_tag_count))
    if as_json:
        print_json(
            {
                "missed": dict(cause_counts),
                "tags": list(map(asdict, miss_explanations)),
                "strays_read": len(read_strays),
                "strays": list(map(asdict, stray_explanations)),
            }
        )
        return
    rows = [
        format_explanation_row(explanation, "stray")
        for explanation in miss_explanations + stray_explanations
    ]
    if rows:
        print_table(["EPC", "Group", "Cause", "Evidence"], rows, left_columns=range(4))
    if cause_counts:
        click.echo(f"Missed {len(missed_tags):,}: {format_cause_counts(cause_counts)}.")
    else:
        click.echo("No tag was missed.")
    if len(read_strays):
        click.echo(f"Strays read: {len(read_strays):,}.")
    if len(rows) < len(missed_tags) + len(read_strays):
        click.echo("--limit lists more.")
