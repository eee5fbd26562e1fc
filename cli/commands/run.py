"""`gen2emu run`: run a scenario's reader and tags."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import click

from ..options import json_option, out_option, overwrite_option
from ..run_helpers import run_and_print
from ..scenario_options import add_scenario_options, load_scenario


@click.command()
@add_scenario_options
@click.option(
    "--in-process", is_flag=True, help="Run the tags in this process: faster, same result."
)
@out_option
@overwrite_option
@json_option
def command(
    scenario: str,
    seed: int | None,
    settings: Sequence[str],
    in_process: bool,
    out: Path | None,
    overwrite: bool,
    as_json: bool,
) -> int:
    """Run a scenario: a reader and its tags, over ZeroMQ.

    SCENARIO is a TOML file or a bundled name, such as warehouse.
    """
    from ...scenarios.runtime.tag_launcher import TagProcess

    # The tag process starts first, so that both sides import and compile in parallel.
    with nullcontext() if in_process else TagProcess() as tags:
        loaded_scenario = load_scenario(scenario, seed, settings)
        return run_and_print(loaded_scenario, as_json, out, tags=tags, overwrite=overwrite)
