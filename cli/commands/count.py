"""`gen2emu count`: estimate the tag count of one frame, and choose the next Q."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from ..options import capture_option, json_option
from ..output.console import print_json, print_table

if TYPE_CHECKING:
    from ...estimators.churn.estimate import CaptureMode

_SLOT_COUNT = click.IntRange(min=0)


@click.command("count")
@click.option("--empty", type=_SLOT_COUNT, required=True, help="Slots with no reply.")
@click.option("--single", type=_SLOT_COUNT, required=True, help="Slots with one reply.")
@click.option("--collided", type=_SLOT_COUNT, required=True, help="Slots with two or more replies.")
@click.option(
    "--method",
    default="nn",
    callback=lambda _context, _option, name: name if "." in name else name.lower(),
    show_default=True,
    help="nn, bayes, ilcm, chen, vogt, schoute, lower-bound, or a .json model from gen2emu train.",
)
@click.option(
    "--prior",
    type=(int, int),
    metavar="MIN MAX",
    help="For bayes: the tag count range of the uniform prior.  [default: 1 and 4 × slots]",
)
@click.option(
    "--confidence",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.95,
    show_default=True,
    help="For bayes: the probability that the interval contains the tag count.",
)
@capture_option
@json_option
def command(
    empty: int,
    single: int,
    collided: int,
    method: str,
    prior: tuple[int, int] | None,
    confidence: float,
    capture: "CaptureMode",
    as_json: bool,
) -> None:
    """Estimate the tag count from a frame's slot counts, and choose Q."""
    from ...estimators.frame_count import count_frame

    prior_range = range(prior[0], prior[1] + 1) if prior else None
    estimate = count_frame(empty, single, collided, method, prior_range, confidence, capture)
    if as_json:
        print_json({"method": method, "slots": empty + single + collided, **asdict(estimate)})
        return
    if estimate.tags is None:
        click.echo(f"No estimate: {estimate.reason}.")
        return
    count_text = f"{estimate.tags:,.2f}".removesuffix(".00")
    columns = {"Method": method, "Tags": f"≥ {count_text}" if estimate.lower_bound else count_text}
    if estimate.interval:
        columns["Mode"] = f"{estimate.mode:,}"
        columns[f"{100 * confidence:g}% interval"] = "{:,} to {:,}".format(*estimate.interval)
    columns["Next Q"] = str(estimate.q)
    print_table(list(columns), [list(columns.values())])
    if estimate.capture_rate is not None:
        click.echo(
            f"Fitted with {estimate.capture_rate:.0%} of two-tag collisions decoded as singles."
        )
    if estimate.reason:
        click.echo(f"This is only a lower bound: {estimate.reason}.")
