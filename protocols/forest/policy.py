"""The `forest` Q policy: after each frame, the forest's tag count sets Q by the paper's Eq. 5.

A fitted forest takes gigabytes, but is a function of only two slot counts. training.py therefore
stores its prediction for every frame of each size that the paper trains.
"""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..q_policies import KEEP_Q, SlotReport, compute_next_q

PREDICTIONS_PATH = Path(__file__).with_name("predictions.npz")


@cache
def _load_predictions() -> dict[int, NDArray[np.uint16]]:
    """Return tag counts by frame size, in ascending order, and then by [single, collided]."""
    with np.load(PREDICTIONS_PATH) as archive:
        return {int(name): archive[name] for name in sorted(archive, key=int)}


def estimate_tags_forest(empty: int, single: int, collided: int) -> float:
    """Estimate a frame's tag count. A size without a forest is scaled to the next that has one."""
    predictions, frame_size = _load_predictions(), empty + single + collided
    model_size = next((size for size in predictions if size >= frame_size), max(predictions))
    scale = model_size / frame_size
    scaled_collided = round(collided * scale)
    scaled_single = min(round(single * scale), model_size - scaled_collided)
    return int(predictions[model_size][scaled_single, scaled_collided]) / scale


def choose_forest_q(state: object, slot: SlotReport) -> int:
    """Keep each frame to its end, and then size the next one for the estimated backlog."""
    if slot.remaining_count:
        return KEEP_Q
    if not slot.collided_count:
        return 0  # one slot, to confirm that no tag is left
    slot_counts = slot.empty_count, slot.single_count, slot.collided_count
    return compute_next_q(estimate_tags_forest(*slot_counts), *slot_counts)
