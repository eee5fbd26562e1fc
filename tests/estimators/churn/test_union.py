import numpy as np
import pytest

from gen2emu.base.errors import InputError
from gen2emu.estimators.churn import Scan, merge_scans


def build_scan(states, words=None, seed=1):
    if words is None:
        return Scan(8, seed, np.array(states, np.uint8))
    return Scan(8, seed, np.array(states, np.uint8), "fingerprint", np.array(words, np.uint16))


def test_merge_scans_rn16_gives_busy_states_of_common_slots():
    scan = merge_scans([build_scan([0, 1, 1, 0, 2]), build_scan([0, 0, 1, 2])])
    assert (scan.reply, scan.states.tolist()) == ("bit", [0, 1, 1, 1])


def test_merge_scans_fingerprints_counts_shared_tag_once():
    west, east = build_scan([1, 1, 0, 2], [7, 7, 999, 0]), build_scan([1, 1, 1, 1], [7, 900, 5, 3])
    scan = merge_scans([west, east])
    assert scan.states.tolist() == [1, 2, 1, 2]
    assert scan.words[[0, 2]].tolist() == [7, 5]


@pytest.mark.parametrize("seeds", [(), (1, 2)])
def test_merge_scans_without_shared_key_raises_input_error(seeds):
    with pytest.raises(InputError, match="must share one key"):
        merge_scans([build_scan([1], seed=seed) for seed in seeds])
