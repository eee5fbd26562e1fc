"""`gen2emu plan`: find the fastest scan that meets a churn accuracy requirement."""

import click

from ..options import json_option
from ..output.console import print_json, print_table

_REPLY_LABELS = {"bit": "1-bit replies", "rn16": "RN16 replies", "fingerprint": "fingerprints"}


@click.command("plan")
@click.option("--departed", type=float, required=True, help="Expected number of departed tags.")
@click.option("--remaining", type=float, required=True, help="Expected number of remaining tags.")
@click.option("--new", type=float, required=True, help="Expected number of new tags.")
@click.option(
    "--error", default=0.1, show_default=True, help="The relative error allowed on each count."
)
@click.option(
    "--confidence",
    default=0.95,
    show_default=True,
    help="The probability that a count is within the allowed error.",
)
@click.option(
    "--tolerance",
    default=1.0,
    show_default=True,
    help="An absolute error in tags that is always allowed.",
)
@click.option(
    "--method",
    type=click.Choice(["ece", "cce", "ace"], case_sensitive=False),
    default="ace",
    show_default=True,
    help="The estimator.",
)
@click.option("--fingerprints", is_flag=True, help="Tags reply with a hash of their ID.")
@click.option(
    "--capture-rate",
    type=float,
    help="The expected fraction of two-tag collisions that are decoded as singles, "
    "if the estimate will fit capture.  [default: an ideal receiver]",
)
@click.option("--link", default="nominal", show_default=True, help="The name of the link profile.")
@json_option
def command(
    departed: float,
    remaining: float,
    new: float,
    error: float,
    confidence: float,
    tolerance: float,
    method: str,
    fingerprints: bool,
    capture_rate: float | None,
    link: str,
    as_json: bool,
) -> None:
    """Size a churn scan for minimum air time.

    Chooses the frame size f and the number of observed slots f′, and compares the scan's air time
    with marking unmodified tags and with identifying every tag.
    """
    from ...estimators.churn.scans import MAX_OBSERVED_SLOTS
    from ...estimators.churn.sizing import MIN_OBSERVED_SLOTS
    from ...reader.churn.planning import plan_scan

    plan = plan_scan(
        departed,
        remaining,
        new,
        error,
        confidence=confidence,
        tolerance=tolerance,
        method=method,
        fingerprints=fingerprints,
        capture_rate=capture_rate,
        link=link,
        compiled=False,
    )
    if as_json:
        print_json(plan.to_json())
        return
    error_text = ", ".join(f"{name} ±{bound:,.10g}" for name, bound in plan.allowed_error.items())
    click.echo(f"frame = {plan.frame}, observed = {plan.observed}")
    click.echo(f"Error bounds: {error_text} tags, each with {confidence * 100:g}% confidence.")
    air_us_by_approach = {
        f"Scan: {method.upper()}, {_REPLY_LABELS[plan.reply]}": plan.air_us,
        "Mark and count (unmodified tags)": plan.marking_us,
        "Identify every tag (exact)": plan.identify_us,
    }
    rows = [
        (approach, air_us and f"{air_us / 1e3:,.1f}")
        for approach, air_us in air_us_by_approach.items()
    ]
    print_table([f"On {link}", "ms per round"], rows)
    if capture_rate is None and method != "ece":
        click.echo("This is for an ideal receiver. For a radio channel, give --capture-rate 0.5.")
    if plan.identification_is_quicker:
        click.echo("Identifying every tag is quicker than this scan.")
    if plan.exceeds_reader:
        click.echo(
            "gen2emu's reader cannot run this scan: it observes at most "
            f"{MAX_OBSERVED_SLOTS:,} slots. Increase --error or --tolerance."
        )
    limiting_count = {"departed": departed, "remaining": remaining, "new": new}[plan.limited_by]
    if error * limiting_count < tolerance and plan.observed > MIN_OBSERVED_SLOTS:
        click.echo(f"The tolerance on {plan.limited_by} sets the size; a larger one saves time.")
