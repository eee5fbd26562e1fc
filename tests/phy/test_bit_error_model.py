import pytest

from gen2emu.phy.bit_error_model import SENSITIVITY_SNR, compute_bit_error_rate


def test_compute_bit_error_rate_reference_snrs_match_theory():
    assert compute_bit_error_rate(SENSITIVITY_SNR) == pytest.approx(1e-3, rel=1e-3)
    assert compute_bit_error_rate(0) == 0.5
    # Twice the 1e-5 of BPSK at 9.6 dB.
    assert compute_bit_error_rate(10**0.96) == pytest.approx(2e-5, rel=0.05)
