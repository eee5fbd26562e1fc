"""The paper's Monte Carlo dataset: an equal number of frames for each tag count from 1 to 4L."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...estimators.frame_size import MAX_PRIOR_LOAD
from ...estimators.monte_carlo import simulate_frames

TRAINING_FRACTION = 0.7
QUICK_FRAME_COUNT = 200_000  # per frame size; the paper has 100,000 per tag count


class Dataset(NamedTuple):
    """Distinct (frame, tag count) rows with multiplicities: 100 million take a few megabytes."""

    frames: NDArray[np.int64]  # unpacks as empty, single, collided
    tag_counts: NDArray[np.int64]
    multiplicities: NDArray[np.int64]

    def replace_multiplicities(self, multiplicities: NDArray[np.int64]) -> "Dataset":
        """Return a dataset with these `multiplicities`, without the rows where they are zero."""
        mask = multiplicities > 0
        return Dataset(self.frames[:, mask], self.tag_counts[mask], multiplicities[mask])

    def sample_rows(self, row_count: int, rng: np.random.Generator) -> "Dataset":
        """Draw `row_count` rows with replacement."""
        probabilities = self.multiplicities / self.multiplicities.sum()
        return self.replace_multiplicities(rng.multinomial(row_count, probabilities))


def generate_datasets(
    frame_size: int, frames_per_tag_count: int, rng: np.random.Generator
) -> tuple[Dataset, Dataset]:
    """Simulate frames of `frame_size` slots, and split them into a training set and a test set."""
    chunks = []
    for tag_count in range(1, MAX_PRIOR_LOAD * frame_size + 1):
        frames = simulate_frames(frame_size, np.full(frames_per_tag_count, tag_count), rng)
        frame_keys = frames[1] * (frame_size + 1) + frames[2]
        _, indices, multiplicities = np.unique(frame_keys, return_index=True, return_counts=True)
        chunks.append((frames[:, indices], np.full(indices.size, tag_count), multiplicities))
    dataset = Dataset(*map(np.hstack, zip(*chunks, strict=True)))
    training_multiplicities = rng.binomial(dataset.multiplicities, TRAINING_FRACTION)
    return (
        dataset.replace_multiplicities(training_multiplicities),
        dataset.replace_multiplicities(dataset.multiplicities - training_multiplicities),
    )


def extract_features(frames: NDArray[np.int64]) -> NDArray[np.float32]:
    """Return the paper's model inputs, one row of (Q, L, S, E, C) per frame."""
    empty, single, collided = frames
    frame_sizes = frames.sum(axis=0)
    features = np.column_stack([np.log2(frame_sizes), frame_sizes, single, empty, collided])
    return features.astype(np.float32)
