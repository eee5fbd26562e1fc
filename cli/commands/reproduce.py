"""`gen2emu reproduce`: reproduce the papers' studies."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import click

from ...base.files import check_output_path
from ...base.optional_dependencies import require_extra
from ..blas_threads import use_one_blas_thread
from ..options import DIRECTORY, json_option, overwrite_option
from ..output.console import print_json, show_progress
from ..output.study_tables import print_churn_study, print_count_study

_RESULTS_VERSION = 1


def _run_churn_study(directory: Path, is_full_size: bool, seed: int) -> Mapping[str, object]:
    from ...studies.churn.runner import run_study

    with show_progress("Churn figures", 1) as on_progress:
        return run_study(directory, is_full_size, seed, on_progress)


def _run_count_study(directory: Path, is_full_size: bool, seed: int) -> Mapping[str, object]:
    from ...studies.count.runner import run_study

    with show_progress("Training the count models", 1) as on_progress:
        return run_study(directory, is_full_size, seed, on_progress)


class _Study(NamedTuple):
    run: Callable[[Path, bool, int], Mapping[str, object]]  # saves figures, returns JSON results
    print_tables: Callable[[Any], None]  # takes the results of `run`
    required_modules: tuple[str, ...]


_STUDIES = {
    "churn": _Study(_run_churn_study, print_churn_study, ("matplotlib",)),
    "count": _Study(_run_count_study, print_count_study, ("matplotlib", "autograd", "sklearn")),
}


@click.command("reproduce")
@click.argument("study", required=False, type=click.Choice(list(_STUDIES), case_sensitive=False))
@click.option(
    "--out",
    "output_directory",
    type=DIRECTORY,
    default="reproduced",
    show_default=True,
    help="The directory in which each study creates a subdirectory of figures and results.",
)
@click.option(
    "--full",
    "is_full_size",
    is_flag=True,
    help="Use the papers' sample sizes. This is much slower.",
)
@click.option(
    "--seed", type=click.IntRange(min=0), default=1, show_default=True, help="The random seed."
)
@overwrite_option
@json_option
def command(
    study: str | None,
    output_directory: Path,
    is_full_size: bool,
    seed: int,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Reproduce a paper's study, and compare it with the published results.

    Without a name, run every study. The default size takes minutes.
    """
    use_one_blas_thread()
    study_names = [study] if study else list(_STUDIES)
    # Check every study's libraries and directory before any long computation.
    for name in study_names:
        for module_name in _STUDIES[name].required_modules:
            require_extra(module_name, "study")
    directories = {
        name: check_output_path(output_directory / name, overwrite) for name in study_names
    }

    settings = {
        "version": _RESULTS_VERSION,
        "size": "full" if is_full_size else "quick",
        "seed": seed,
    }
    results_by_study = {}
    for name, directory in directories.items():
        directory.mkdir(exist_ok=True)
        results = results_by_study[name] = _STUDIES[name].run(directory, is_full_size, seed)
        results_text = json.dumps({**settings, **results}, allow_nan=False)
        (directory / "results.json").write_text(results_text + "\n", encoding="utf-8")
        if not as_json:
            _STUDIES[name].print_tables(results)
            click.echo(f"The figures and results.json are in {directory}.\n")
    if as_json:
        print_json(settings | results_by_study)
