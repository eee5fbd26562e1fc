"""Read and write model files: JSON, with the weights as 16-bit integers."""

import json
from functools import cache
from pathlib import Path

import numpy as np

from ...base.errors import InputError
from ...base.files import check_format_version, write_atomically
from .network import INPUT_COUNT, Weights

DEFAULT_MODEL_PATH = Path(__file__).with_name("weights.json")
FORMAT_NAME = "gen2emu-nn"
FORMAT_VERSION = 1
MAX_HIDDEN_UNIT_COUNT = 256  # keeps the network's sums within 64 bits
_MAX_FILE_BYTES = 1_000_000
_HINT = "Create a model with gen2emu train."


@cache
def load_default_weights() -> Weights:
    """Return the weights of the bundled model, reading its file once per process."""
    return load_weights(DEFAULT_MODEL_PATH)


def save_weights(weights: Weights, seed: int, path: Path) -> None:
    """Write `weights` and their training `seed` to `path` atomically, one unit per line."""
    document = {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
        "seed": seed,
        "weights": weights.tolist(),
    }
    text = json.dumps(document, separators=(",", ":")).replace("],[", "],\n[")
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text + "\n", encoding="utf-8")


def load_weights(path: Path) -> Weights:
    """Read the model file at `path`. Raise InputError if it is invalid."""
    with path.open("rb") as file:
        content = file.read(_MAX_FILE_BYTES + 1)
    if len(content) > _MAX_FILE_BYTES:
        raise InputError(
            f"{path} is over {_MAX_FILE_BYTES:,} bytes, too large for a model. {_HINT}"
        )
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a model: it is not JSON ({error}). {_HINT}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT_NAME:
        raise InputError(f'{path} is not a model: it lacks "format": "{FORMAT_NAME}". {_HINT}')
    check_format_version(path, document.get("version"), FORMAT_VERSION)
    rows = document.get("weights")
    if not isinstance(rows, list) or not 1 <= len(rows) <= MAX_HIDDEN_UNIT_COUNT:
        raise InputError(
            f"{path}: weights must be a list of 1 to {MAX_HIDDEN_UNIT_COUNT} rows. {_HINT}"
        )
    for row_number, row in enumerate(rows, 1):
        if not (isinstance(row, list) and len(row) == INPUT_COUNT + 1 and all(map(_is_int16, row))):
            raise InputError(
                f"{path}: row {row_number} of weights must be {INPUT_COUNT + 1} integers "
                f"from -32768 to 32767. {_HINT}"
            )
    return np.array(rows, np.int64)


def _is_int16(value: object) -> bool:
    return type(value) is int and value in range(-(2**15), 2**15)
