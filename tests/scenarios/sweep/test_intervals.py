from gen2emu.scenarios.sweep.intervals import estimate_metric


def test_estimate_metric_fraction_interval_stays_within_0_and_1():
    assert estimate_metric("groups.pallet.read_rate", [0.5, 1.0]) == (0.75, 0, 1, 2)
    assert estimate_metric("air_s", [0.5, 1.0]).high > 1
