"""`gen2emu train`: train the `nn` count estimator from a seed, and score it."""

from pathlib import Path

import click

from ...base.files import check_output_path
from ..blas_threads import use_one_blas_thread
from ..options import FILE, json_option, overwrite_option
from ..output.console import print_json, print_table, show_progress


@click.command("train")
@click.option(
    "--seed",
    type=click.IntRange(min=0),
    default=1,
    show_default=True,
    help="The seed of the training set and the initial weights.",
)
@click.option(
    "--out",
    "output_path",
    type=FILE,
    default="nn.json",
    show_default=True,
    help="The model file to write, with the suffix .json.",
)
@overwrite_option
@json_option
def command(seed: int, output_path: Path, overwrite: bool, as_json: bool) -> None:
    """Train the nn count estimator, and score it at every Q."""
    use_one_blas_thread()  # must precede the import of numpy
    from ...base.constants import MAX_Q
    from ...estimators.count import count_tags
    from ...estimators.evaluation import exam
    from ...estimators.nn import training
    from ...estimators.nn.model_file import save_weights

    if output_path.suffix.lower() != ".json":
        raise click.BadParameter(
            f"a model file's name ends in .json. Try {output_path}.json.", param_hint="--out"
        )
    check_output_path(output_path, overwrite)
    with show_progress("Training", training.STEP_COUNT) as on_progress:
        weights = training.train_network(seed, on_progress)
    save_weights(weights, seed, output_path)

    scores = []
    with show_progress("Scoring", MAX_Q + 1) as on_progress:
        for q in range(MAX_Q + 1):
            evaluation_set = exam(2**q)
            mae = evaluation_set.score(count_tags(*evaluation_set.frames, method=output_path)).mae
            scores.append({"q": q, "mae": mae, "limit": evaluation_set.limit.mae})
            on_progress(q + 1)
    if as_json:
        print_json(
            {"model": str(output_path), "seed": seed, "weights": weights.size, "scores": scores}
        )
        return
    rows = [
        (q, f"{mae:.3f}", f"{limit:.3f}", f"{abs(mae / limit - 1):.2%}")
        for q, mae, limit in (score.values() for score in scores)
    ]
    print_table(["Q", "Mean absolute error", "Limit", "Excess"], rows)
    click.echo(f"Wrote {weights.size} weights to {output_path}.")
