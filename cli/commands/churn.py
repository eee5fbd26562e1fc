"""`gen2emu churn`: estimate churn from slot-pair counts or from two scan files."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ...base.errors import InputError
from ..options import capture_option, json_option
from ..output.console import print_json, print_table

if TYPE_CHECKING:
    from ...estimators.churn import ChurnEstimate
    from ...estimators.churn.estimate import CaptureMode


@click.command("churn")
@click.argument("scan_paths", nargs=-1, type=click.Path(path_type=Path), metavar="[BEFORE NOW]")
@click.option("--frame", type=int, help="The frame size f of both scans, in slots.")
@click.option(
    "--pairs",
    "pairs_text",
    metavar="N00,N01,…,N22",
    help="Slot counts by earlier and later state (0 empty, 1 single, 2 collided). "
    "Four counts for 1-bit replies.",
)
@click.option(
    "--swapped", type=int, help="The number of single-single pairs whose fingerprints differ."
)
@click.option(
    "--confidence", default=0.95, show_default=True, help="The confidence level of the intervals."
)
@capture_option
@json_option
def command(
    scan_paths: tuple[Path, ...],
    frame: int | None,
    pairs_text: str | None,
    swapped: int | None,
    confidence: float,
    capture: "CaptureMode",
    as_json: bool,
) -> None:
    """Estimate the numbers of departed, remaining and new tags.

    Give two scan files that share a key (f, r), or --frame and --pairs.
    """
    from ...estimators.churn import CHURN_METHODS, COUNT_NAMES, SlotPairs, estimate_churn

    if len(scan_paths) == 2 and frame is None and pairs_text is None and swapped is None:
        from ...estimators.churn.store import stored_pairs

        pairs = stored_pairs(*scan_paths)
    elif not scan_paths and frame is not None and pairs_text is not None:
        pairs = SlotPairs(_parse_pair_counts(pairs_text), frame, swapped)
    else:
        raise click.UsageError("Give either two scan files, or --frame and --pairs.")

    estimates = {
        name: estimate_churn(pairs, name, confidence=confidence, capture=capture, compiled=False)
        for name in CHURN_METHODS
    }
    if as_json:
        print_json(
            {
                **{name: estimate.to_json() for name, estimate in estimates.items()},
                "frame": pairs.frame,
                "observed": pairs.observed,
                "pairs": pairs.counts.tolist(),
                "swapped": pairs.swapped,
            }
        )
        return
    print_table(
        ["", *COUNT_NAMES],
        [[name.upper(), *_format_cells(estimate)] for name, estimate in estimates.items()],
        f"f = {pairs.frame}, f′ = {pairs.observed}, {confidence * 100:g}% intervals",
    )
    for name, estimate in estimates.items():
        for message in filter(None, (estimate.note, estimate.reason)):
            click.echo(f"{name.upper()}: {message}.")
    if (capture_rate := estimates["ace"].capture_rate) is not None:
        click.echo(f"ACE: fitted with {capture_rate:.0%} of two-tag collisions decoded as singles.")


def _parse_pair_counts(text: str) -> list[float]:
    """Parse the numbers in `text`, separated by commas, semicolons, whitespace or brackets."""
    counts = []
    for token in filter(None, re.split(r"[,;\s\[\]]+", text)):
        try:
            counts.append(float(token))
        except ValueError:
            raise InputError(
                f"--pairs contains {token!r}, which is not a number. "
                "Give nine counts: N00,N01,…,N22."
            ) from None
    return counts


def _format_cells(estimate: "ChurnEstimate") -> list[str | None]:
    if estimate.interval is None:
        return [None] * 3
    return [
        f"{count:,.1f} ({low:,.0f}–{high:,.0f})"
        for count, (low, high) in zip(estimate[:3], estimate.interval.values(), strict=True)
    ]
