"""Run each `bench_TOPIC.py`, print Markdown tables, and exit with 1 if a target is missed."""

import sys
from importlib import import_module
from pathlib import Path

import click

from .harness import Measurement

TOPICS = sorted(path.stem[len("bench_") :] for path in Path(__file__).parent.glob("bench_*.py"))


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _format_row(measurement: Measurement) -> str:
    bounds = [("≥", measurement.min_value), ("≤", measurement.max_value)]
    target = ", ".join(
        f"{sign} {_format_number(bound)}" for sign, bound in bounds if bound is not None
    )
    verdict = "" if measurement.meets_target else " (missed)"
    value = f"{_format_number(measurement.value)} {measurement.unit}"
    return f"| {measurement.name} | {value} | {target}{verdict} |"


@click.command()
@click.argument("topics", nargs=-1, type=click.Choice(TOPICS))
def main(topics: tuple[str, ...]) -> None:
    """Measure the given topics, or all of them."""
    all_targets_met = True
    for topic in topics or TOPICS:
        click.echo(f"\n### {topic}\n\n| Work | Measured | Target |\n|---|---:|---|")
        for measurement in import_module(f".bench_{topic}", __package__).run_benchmark():
            click.echo(_format_row(measurement))
            all_targets_met &= measurement.meets_target
    sys.exit(0 if all_targets_met else 1)


main()
