"""`gen2emu export`: write the `nn` count estimator as a C header."""

from pathlib import Path

import click

from ...base.files import check_not_input, check_output_path
from ..options import FILE, json_option, overwrite_option
from ..output.console import print_json


@click.command("export")
@click.option(
    "--model",
    "model_path",
    type=FILE,
    help="A model file from gen2emu train.  [default: the bundled model]",
)
@click.option(
    "--out",
    "output_path",
    type=FILE,
    default="gen2emu_count.h",
    show_default=True,
    help="The header file to write.",
)
@overwrite_option
@json_option
def command(model_path: Path | None, output_path: Path, overwrite: bool, as_json: bool) -> None:
    """Write the nn count estimator as one integer-only C header."""
    from ...estimators.nn.export import render_c_header
    from ...estimators.nn.model_file import DEFAULT_MODEL_PATH, load_weights

    model_path = model_path or DEFAULT_MODEL_PATH
    weights = load_weights(model_path)
    check_not_input(output_path, model_path)
    check_output_path(output_path, overwrite).write_text(render_c_header(weights), encoding="utf-8")
    weight_bytes = 2 * weights.size
    if as_json:
        print_json({"header": str(output_path), "weight_bytes": weight_bytes})
    else:
        click.echo(f"Wrote {output_path}, with {weight_bytes} bytes of weights.")
