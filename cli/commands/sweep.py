"""`gen2emu sweep`: run a scenario over a grid of settings and seeds."""

import gc
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING

import click

from ...base.errors import InputError
from ...base.optional_dependencies import require_extra
from ..options import DIRECTORY, json_option
from ..output.console import print_json, print_table, show_progress
from ..scenario_options import add_scenario_options, parse_settings

if TYPE_CHECKING:
    from ...scenarios.sweep.intervals import MetricEstimate
    from ...scenarios.sweep.summary import Sweep

_MAX_PRINTED_ROWS = 60
_TABLE_MODULES = ("scipy.special", "pyarrow.csv", "pyarrow.compute")
_PLOT_MODULES = ("matplotlib.figure", "matplotlib.backends.backend_agg", "PIL.PngImagePlugin")


@click.command()
@add_scenario_options
@click.option(
    "--vary",
    "axes",
    multiple=True,
    metavar="KEY=A,B,C",
    help="Values to sweep, listed or as FIRST:LAST:STEP. KEY+KEY sets both. Repeatable.",
)
@click.option(
    "--seeds", "seed_count", type=click.IntRange(min=1), default=10, help="Runs per setting. [10]"
)
@click.option("--metric", "metrics", multiple=True, help="A metric to print and plot. Repeatable.")
@click.option(
    "--workers",
    "worker_count",
    type=click.IntRange(1, 1024),
    help="Local processes. [one per core]",
)
@click.option("--scheduler", metavar="ADDRESS", help="Use the Dask cluster at tcp://HOST:PORT.")
@click.option(
    "--out",
    "output_directory",
    type=DIRECTORY,
    help="The directory for the tables, the plot and the journal. [SCENARIO-sweep]",
)
@click.option("--overwrite", is_flag=True, help="Discard finished runs instead of resuming.")
@json_option
def command(
    scenario: str,
    seed: int | None,
    settings: Sequence[str],
    axes: Sequence[str],
    seed_count: int,
    metrics: Sequence[str],
    worker_count: int | None,
    scheduler: str | None,
    output_directory: Path | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Run a grid of settings and seeds into one table and a plot.

    Repeat the command to resume the sweep, or add seeds or values to extend it.

    \b
    gen2emu sweep warehouse --vary reader.q_estimator=ilcm,q-algorithm \\
        --vary population.tags=1000:5000:1000
    """
    # Start-up is serial, and garbage collection would take a third of its time.
    gc.disable()
    click.get_current_context().call_on_close(gc.enable)
    from ...scenarios.sweep.grid import parse_axis
    from ...scenarios.sweep.intervals import CONFIDENCE_LEVEL
    from ...scenarios.sweep.runner import run_sweep
    from ...scenarios.sweep.summary import RUNS_FILE_NAME, SUMMARY_FILE_NAME

    values_by_key = dict(map(parse_axis, axes))
    if len(values_by_key) < len(axes):
        raise InputError("two --vary options have the same key. List its values in one.")
    output_directory = output_directory or Path(f"{Path(scenario).stem}-sweep")
    with ExitStack() as stack:
        sweep = run_sweep(
            scenario,
            values_by_key,
            out=output_directory,
            seeds=seed_count,
            settings=parse_settings(seed, settings),
            workers=worker_count,
            scheduler=scheduler,
            overwrite=overwrite,
            on_progress=_create_progress_callback(stack),
        )
    for key in sweep.ineffective_keys:
        click.echo(f"gen2emu: {key} made no difference to any run.", err=True)
    selected_metrics = sweep.select_metrics(metrics)
    files = {
        "summary": str(output_directory / SUMMARY_FILE_NAME),
        "runs": str(output_directory / RUNS_FILE_NAME),
    }
    if plot_path := _save_plot(sweep, selected_metrics, output_directory):
        files["plot"] = str(plot_path)
    if as_json:
        totals = {"runs": len(sweep.runs), "reused": sweep.reused, "confidence": CONFIDENCE_LEVEL}
        print_json(totals | {"files": files, "table": sweep.table()})
        return
    _print_means(sweep, selected_metrics)
    reused_note = f" ({sweep.reused:,} finished earlier)" if sweep.reused else ""
    click.echo(f"{len(sweep.runs):,} runs{reused_note}. Wrote {', '.join(files.values())}.")


def _create_progress_callback(stack: ExitStack) -> Callable[[int, int], None]:
    """Return a callback whose first call, after the workers start, opens a progress bar."""
    from multiprocessing import active_children

    update_bar = None

    def report_progress(finished_count: int, total_count: int) -> None:
        nonlocal update_bar
        if update_bar is None:
            gc.freeze()
            gc.enable()
            update_bar = stack.enter_context(show_progress(f"{total_count:,} runs", total_count))
            if active_children():
                import_thread = Thread(target=_preload_output_libraries, daemon=True)
                import_thread.start()
                stack.callback(import_thread.join)
        update_bar(finished_count)

    return report_progress


def _preload_output_libraries() -> None:
    """Import the libraries for the tables and the plot while the workers are busy."""
    import pyarrow

    pyarrow.array([])  # the first call imports pandas, if it is installed
    for module_name in (*_TABLE_MODULES, *_PLOT_MODULES):
        with suppress(ImportError):
            import_module(module_name)


def _save_plot(sweep: "Sweep", metrics: list[str], output_directory: Path) -> Path | None:
    """Save the plot and return its path, or warn and return None if matplotlib is missing."""
    from ...scenarios.sweep.summary import PLOT_FILE_NAME

    try:
        require_extra("matplotlib", "plot")
    except InputError as error:
        click.echo(f"gen2emu: no plot: {error}", err=True)
        return None
    sweep.plot(output_directory / PLOT_FILE_NAME, metrics)
    return output_directory / PLOT_FILE_NAME


def _print_means(sweep: "Sweep", metrics: list[str]) -> None:
    from ...scenarios.sweep.intervals import CONFIDENCE_LEVEL
    from ...scenarios.sweep.values import format_value

    rows = [
        [
            *map(format_value, setting.values),
            *(_format_estimate(setting.metrics.get(name)) for name in metrics),
        ]
        for setting in sweep.settings[:_MAX_PRINTED_ROWS]
    ]
    title = f"Means ± {CONFIDENCE_LEVEL:.0%} confidence"
    key_columns = range(len(sweep.varied_keys))
    print_table([*sweep.varied_keys, *metrics], rows, title, left_columns=key_columns)
    if len(sweep.settings) > len(rows):
        click.echo(f"These are the first {len(rows)} of {len(sweep.settings):,} settings.")


def _format_estimate(estimate: "MetricEstimate | None") -> str | None:
    """Format the interval's half-width to two significant digits, and the mean to match."""
    if estimate is None:
        return None
    lower_error, upper_error = estimate.error_bar
    half_width = max(lower_error, upper_error)
    if half_width <= 1e-9 * abs(estimate.mean):
        return f"{estimate.mean:,.6g}"
    spec = f",.{max(0, 1 - math.floor(math.log10(half_width)))}f"
    if math.isclose(lower_error, upper_error, rel_tol=1e-3):
        return f"{estimate.mean:{spec}} ± {half_width:{spec}}"
    return f"{estimate.mean:{spec}} ({estimate.low:{spec}} to {estimate.high:{spec}})"
