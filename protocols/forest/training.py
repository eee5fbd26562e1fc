"""Fits the paper's random forest classifier, which needs scikit-learn.

`python -m gen2emu.protocols.forest.training` regenerates the predictions that the policy uses.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.tree import DecisionTreeClassifier

from ...base.rng import create_stream
from ...estimators.frame_size import MAX_PRIOR_LOAD
from .dataset import QUICK_FRAME_COUNT, Dataset, extract_features, generate_datasets
from .policy import PREDICTIONS_PATH


class ForestParameters(NamedTuple):
    tree_count: int
    criterion: Literal["gini", "entropy"]
    max_depth: int
    min_samples_split: int


FOREST_PARAMETERS = {  # the paper's Table 4, by frame size
    4: ForestParameters(50, "gini", 5, 2),
    8: ForestParameters(50, "gini", 5, 2),
    16: ForestParameters(100, "gini", 10, 4),
    32: ForestParameters(100, "entropy", 20, 2),
    128: ForestParameters(500, "gini", 20, 2),
    256: ForestParameters(200, "gini", 20, 4),
}


def fit_and_predict_forest(
    parameters: ForestParameters,
    training_set: Dataset,
    frames: NDArray[np.int64],
    rng: np.random.Generator,
    on_progress: Callable[[float], None],
) -> NDArray[np.int64]:
    """Fit the forest, and return its predicted tag count for each of `frames`.

    Every node stores a probability for each of 4L classes, so the forest for L = 256 would take
    tens of gigabytes. Each tree therefore votes and is freed before the next is fitted.
    `on_progress` receives the fraction of trees fitted.
    """
    features = extract_features(frames)
    votes = np.zeros((training_set.tag_counts.max() + 1, len(features)), np.float32)
    for tree_index in range(parameters.tree_count):
        bootstrap = training_set.sample_rows(training_set.multiplicities.sum(), rng)
        tree = DecisionTreeClassifier(
            criterion=parameters.criterion,
            max_depth=parameters.max_depth,
            min_samples_split=parameters.min_samples_split,
            max_features="sqrt",
            random_state=rng.integers(2**32),
        ).fit(extract_features(bootstrap.frames), bootstrap.tag_counts, bootstrap.multiplicities)
        probabilities = np.asarray(tree.predict_proba(features))
        rows, columns = np.nonzero(probabilities)
        votes[tree.classes_[columns], rows] += probabilities[rows, columns]
        del tree, probabilities  # otherwise they stay allocated while the next tree is fitted
        on_progress((tree_index + 1) / parameters.tree_count)
    return votes.argmax(axis=0)


def build_prediction_table(frame_size: int) -> NDArray[np.uint16]:
    """Fit the forest for `frame_size`, and return its tag count by [single, collided]."""
    rng = create_stream(1, f"forest {frame_size}")
    frames_per_tag_count = -(-QUICK_FRAME_COUNT // (MAX_PRIOR_LOAD * frame_size))
    training_set, _ = generate_datasets(frame_size, frames_per_tag_count, rng)
    table = np.zeros((frame_size + 1, frame_size + 1), np.uint16)
    single, collided = np.nonzero(np.indices(table.shape).sum(axis=0) <= frame_size)
    frames = np.array([frame_size - single - collided, single, collided])
    table[single, collided] = fit_and_predict_forest(
        FOREST_PARAMETERS[frame_size], training_set, frames, rng, lambda fraction: None
    )
    return table


if __name__ == "__main__":
    tables = {str(size): build_prediction_table(size) for size in FOREST_PARAMETERS}
    np.savez_compressed(PREDICTIONS_PATH, allow_pickle=False, **tables)
