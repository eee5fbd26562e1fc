"""The arguments and options of every command that takes a scenario."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from ..scenarios.config.common import Scenario


def add_scenario_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add SCENARIO, --seed and --set to `command`, as `scenario`, `seed` and `settings`."""
    return click.argument("scenario")(add_setting_options(command))


def add_setting_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add --seed and --set to `command`, as `seed` and `settings`."""
    for option in (
        click.option(
            "--set",
            "settings",
            multiple=True,
            metavar="KEY=VALUE",
            help="Override a scenario value, such as reader.link=nominal. Repeatable.",
        ),
        click.option("--seed", type=click.IntRange(min=0), help="Override the scenario's seed."),
    ):
        command = option(command)
    return command


def load_scenario(scenario: str, seed: int | None, settings: Sequence[str]) -> "Scenario":
    """Load a file or a bundled scenario, with the --seed and --set overrides applied."""
    from ..scenarios.config.loader import load

    return load(scenario, parse_settings(seed, settings))


def parse_settings(seed: int | None, settings: Sequence[str]) -> dict[str, object]:
    """Convert `seed` and the KEY=VALUE `settings` to values by dotted key."""
    from ..scenarios.config.loader import parse_setting

    overrides: dict[str, object] = dict(map(parse_setting, settings))
    if seed is not None:
        overrides["seed"] = seed
    return overrides
