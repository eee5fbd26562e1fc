import numpy as np
import pytest

from gen2emu.estimators.churn.likelihood import compute_derivatives, create_model
from gen2emu.estimators.churn.observation import get_capture_observation
from gen2emu.estimators.churn.simulate import simulate_captured_pairs


def compute_class_table(parameters):
    """Evaluate the fingerprint model at three tag counts and three capture parameters."""
    observation = get_capture_observation(True)
    model = create_model(observation.terms, observation.weights, 2000.0, np.array(parameters[3:]))
    compute_derivatives(model, tuple(parameters[:3]), 0.0)
    return model.class_table[:-1]


@pytest.mark.parametrize(
    "parameters", [(450, 1950, 600, 0.25, 0.3, 0.4), (1, 7000, 0.5, 0.48, 0.64, 0.01)]
)
def test_capture_model_gradients_match_finite_differences(parameters):
    table = compute_class_table(parameters)
    assert table[:, 0].min() > 0 and table[:, 0].sum() == pytest.approx(1)
    for index, offset in enumerate(np.diag(parameters) * 1e-4):
        difference = compute_class_table(parameters + offset) - compute_class_table(
            parameters - offset
        )
        expected_slopes = difference[:, 0] / (2 * offset[index])
        assert table[:, index + 1] == pytest.approx(expected_slopes, rel=1e-4, abs=1e-10)


@pytest.mark.parametrize("redraw_probability", [0, 1])
def test_capture_model_probabilities_match_simulated_rayleigh_gains(redraw_probability):
    tag_counts, rng = (450, 1950, 600), np.random.default_rng(1)
    pairs = simulate_captured_pairs(
        tag_counts, 2000, 2000, 300, rng, 0.5, "rayleigh", redraw_probability
    )
    probabilities = compute_class_table((*tag_counts, 0.25, 0.25, redraw_probability))[:, 0]
    probabilities[4] += probabilities[9]
    assert pairs.counts.mean(axis=0).ravel() / 2000 == pytest.approx(probabilities[:9], abs=0.002)
