import numpy as np
import pytest
from scipy import special, stats

from gen2emu.phy import propagation


def convert_to_db(ratio):
    return 10 * np.log10(ratio)


@pytest.mark.parametrize(("frequency_mhz", "distance_m"), [(865.7, 1), (915.25, 3), (927.25, 40)])
def test_compute_free_space_gain_matches_path_loss_formula(frequency_mhz, distance_m):
    gain = propagation.compute_free_space_gain(
        propagation.compute_wavelength_m(frequency_mhz * 1e3), 1 / distance_m
    )
    assert -convert_to_db(gain) == pytest.approx(
        20 * np.log10(frequency_mhz * distance_m) - 27.552, abs=0.001
    )


def test_loss_db_to_gain_up_to_100_db_is_within_a_hundredth_db():
    losses_db = np.linspace(0, 100, 401, dtype=np.float32)
    gains = [propagation.loss_db_to_gain(loss_db) for loss_db in losses_db]
    assert -convert_to_db(gains) == pytest.approx(losses_db, abs=0.01)
    assert 0 < propagation.loss_db_to_gain(np.float32(1e9)) < 1e-24


@pytest.mark.parametrize("beamwidth_deg", [10, 30, 70, 180, 300])
def test_build_pattern_table_at_half_beamwidth_is_3_db_down(beamwidth_deg):
    table = propagation.build_pattern_table(beamwidth_deg, 25)
    cosines = np.cos(np.radians([0, beamwidth_deg / 2, 180]))
    gains = [propagation.interpolate_pattern_gain(table, cosine) for cosine in cosines]
    assert convert_to_db(gains) == pytest.approx([0, -3.01, -25], abs=0.02)


@pytest.mark.parametrize("k_factor_db", [-40, 0, 6, 15])
def test_build_fading_table_gains_are_rician_with_unit_mean(k_factor_db):
    gains, k = propagation.build_fading_table(k_factor_db)[:, 0], 10 ** (k_factor_db / 10)
    rice = stats.rice(np.sqrt(2 * k), scale=np.sqrt(0.5 / (k + 1)))
    assert gains.mean() == pytest.approx(1, abs=0.02)
    assert stats.kstest(np.sqrt(gains), rice.cdf).statistic < 0.015


def test_build_fading_table_autocorrelation_matches_clarke_model():
    gains = propagation.build_fading_table(-40)[:, 0]
    lags = np.arange(1, 17)
    correlations = [np.corrcoef(gains, np.roll(gains, lag))[0, 1] for lag in lags]
    assert correlations == pytest.approx(
        special.j0(np.pi * lags / propagation.FADING_SAMPLES_PER_HALF_WAVELENGTH) ** 2, abs=0.04
    )
