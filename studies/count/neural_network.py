"""The paper's neural classifier: two ReLU layers, dropout, and a softmax over 1 to 4L tags."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import autograd.numpy
import numpy as np
from autograd import grad
from autograd.misc.optimizers import adam
from autograd.tracer import getval
from numpy.typing import NDArray

from ...estimators.frame_size import MAX_PRIOR_LOAD
from ...protocols.forest.dataset import Dataset, extract_features
from .published_results import DROPOUT_RATE, LEARNING_RATE

FloatArray: TypeAlias = NDArray[np.float32]
Layers: TypeAlias = list[tuple[FloatArray, FloatArray]]  # the weights and biases of each layer

ROWS_PER_EPOCH = 140_000
_BATCH_SIZE = 250
_autograd_numpy: Any = autograd.numpy  # differentiable wrappers of numpy's functions, untyped


@dataclass(frozen=True)
class NeuralClassifier:
    """A trained network, with the statistics that standardize its features."""

    layers: Layers
    feature_means: FloatArray
    feature_deviations: FloatArray

    def standardize_features(self, frames: NDArray[np.int64]) -> FloatArray:
        return (extract_features(frames) - self.feature_means) / self.feature_deviations

    def predict_counts(self, frames: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the most probable tag count for each of `frames`."""
        return _compute_logits(self.layers, self.standardize_features(frames)).argmax(axis=1) + 1

    def predict_counts_int8(
        self, frames: NDArray[np.int64], calibration_set: Dataset
    ) -> NDArray[np.int64]:
        """Predict as after TensorFlow Lite's full-integer quantization.

        Weights have 255 levels, each layer's activations 256 levels over their range on
        `calibration_set`, and probabilities a step of 1/256.
        """
        activations = self.standardize_features(frames)
        calibration = self.standardize_features(calibration_set.frames)
        for layer_number, (weights, biases) in enumerate(self.layers, 1):
            weight_step = np.abs(weights).max() / 127
            quantized_weights = np.rint(weights / weight_step) * weight_step
            activations = (
                _quantize_activations(activations, calibration) @ quantized_weights + biases
            )
            calibration = calibration @ weights + biases
            if layer_number < len(self.layers):
                activations, calibration = np.maximum(activations, 0), np.maximum(calibration, 0)
        logits = _quantize_activations(activations, calibration)
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return np.rint(256 * odds / odds.sum(axis=1, keepdims=True)).argmax(axis=1) + 1


def train_classifier(
    training_set: Dataset,
    epoch_count: int,
    rng: np.random.Generator,
    on_progress: Callable[[float], None],
) -> NeuralClassifier:
    """Minimize the cross-entropy with Adam. `on_progress` receives the completed fraction.

    An epoch is at most `ROWS_PER_EPOCH` rows, drawn from `training_set` with replacement.
    """
    frames, tag_counts, multiplicities = training_set
    frame_size = int(frames[:, 0].sum())
    # The paper gives 64 to 1,024 neurons by frame size. These match its model size for L = 256.
    widths = 5, 64, max(64, frame_size), MAX_PRIOR_LOAD * frame_size
    initial_layers = [_initialize_glorot_layer(*shape, rng) for shape in pairwise(widths)]
    features = extract_features(frames).astype(np.float64)
    means = np.average(features, axis=0, weights=multiplicities)
    deviations = np.sqrt(np.average((features - means) ** 2, axis=0, weights=multiplicities))
    deviations[:2] = 1  # Q and L are constant
    feature_statistics = means.astype(np.float32), deviations.astype(np.float32)
    inputs = NeuralClassifier(initial_layers, *feature_statistics).standardize_features(frames)
    cumulative_counts = np.cumsum(multiplicities)
    step_count = epoch_count * min(cumulative_counts[-1], ROWS_PER_EPOCH) // _BATCH_SIZE
    compute_gradient: Any = grad(_compute_cross_entropy)  # pyright: ignore[reportCallIssue]

    def compute_batch_gradient(layers: Layers, step_index: int) -> Layers:
        on_progress(step_index / step_count)
        sample_indices = rng.integers(cumulative_counts[-1], size=_BATCH_SIZE)
        rows = np.searchsorted(cumulative_counts, sample_indices, side="right")
        is_active = rng.random((_BATCH_SIZE, widths[2])) >= DROPOUT_RATE
        dropout_mask = is_active / np.float32(1 - DROPOUT_RATE)
        return compute_gradient(
            _cast_to_float32(layers), inputs[rows], tag_counts[rows], dropout_mask
        )

    layers = adam(
        compute_batch_gradient, initial_layers, step_size=LEARNING_RATE, num_iters=step_count
    )
    return NeuralClassifier(_cast_to_float32(layers), *feature_statistics)


def _initialize_glorot_layer(
    input_count: int, output_count: int, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    bound = np.sqrt(6 / (input_count + output_count))
    weights = rng.uniform(-bound, bound, (input_count, output_count))
    return weights.astype(np.float32), np.zeros(output_count, np.float32)


def _cast_to_float32(layers: Layers) -> Layers:
    return [(weights.astype(np.float32), biases.astype(np.float32)) for weights, biases in layers]


def _compute_logits(
    layers: Layers, inputs: FloatArray, dropout_mask: FloatArray | float = 1.0
) -> FloatArray:
    *hidden_layers, (output_weights, output_biases) = layers
    activations = inputs
    for weights, biases in hidden_layers:
        activations = _apply_relu(_autograd_numpy.dot(activations, weights) + biases)
    return _autograd_numpy.dot(activations * dropout_mask, output_weights) + output_biases


def _apply_relu(values: FloatArray) -> FloatArray:
    return values * (values > 0)


def _compute_cross_entropy(
    layers: Layers, inputs: FloatArray, tag_counts: NDArray[np.int64], dropout_mask: FloatArray
) -> float:
    logits = _compute_logits(layers, inputs, dropout_mask)
    logits = logits - getval(logits).max(axis=1, keepdims=True)
    # The cutoff prevents subnormal results of exp, which are slow on most processors.
    odds = _autograd_numpy.exp(logits * (logits > -40)) * (logits > -40)
    log_normalizers = _autograd_numpy.log(odds.sum(axis=1))
    return _autograd_numpy.mean(
        log_normalizers - logits[np.arange(len(tag_counts)), tag_counts - 1]
    )


def _quantize_activations(activations: FloatArray, calibration: FloatArray) -> FloatArray:
    """Round `activations` to 256 levels over the range of `calibration`, extended to include 0."""
    low, high = min(calibration.min(), 0), max(calibration.max(), 0)
    step = (high - low) / 255
    return np.rint(np.clip(activations, low, high) / step) * step
