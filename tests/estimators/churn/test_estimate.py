import json

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from gen2emu.base.errors import InputError
from gen2emu.estimators.churn import (
    CHURN_METHODS,
    COUNT_NAMES,
    Scan,
    SlotPairs,
    estimate_churn,
    estimate_churn_many,
    slot_pairs,
)

# Frame size, slot pairs, then the ECE, CCE and ACE solutions of general-purpose solvers.
REFERENCE_CASES = [
    (3000, [[1098, 223, 25], [165, 749, 167], [12, 125, 436]],
     (448.3, 1955.7, 610.8), (471.5, 1926.9, 623.6), (456.5, 1943.4, 613.7)),
    (1500, [[195, 91, 26], [58, 300, 126], [7, 102, 595]],
     (431.4, 1923.2, 704.8), (454.4, 1918.8, 588.8), (444.2, 1920.6, 622.5)),
    (36000, [[804, 210, 31], [184, 783, 207], [19, 162, 800]],
     (8104.6, 32183.6, 9438.1), (6900.4, 33249.7, 8659.3), (7532.3, 32748.1, 9107.0)),
    (20000, [[16931, 252, 4], [251, 2347, 33], [0, 42, 140]],
     (294.3, 2737.2, 300.1), (368.3, 2459.7, 327.3), (299.8, 2704.0, 299.8)),
    (300000, [[3830, 141, 0], [1196, 5052, 166], [178, 1718, 7719]],
     (91968.7, 393044.8, 10845.9), (86774.9, 398518.3, 9455.3), (89244.9, 396653.9, 10121.6)),
]  # fmt: skip
CELL_COUNTS = st.sampled_from([0, 0, 0, 1, 2, 5, 40, 1000, 10**6])


def build_scan(states, seed=1, **fields):
    return Scan(8, seed, np.array(states, np.uint8), **fields)


def build_fingerprint_scan(states, words):
    return build_scan(states, reply="fingerprint", words=np.array(words, np.uint16))


@pytest.mark.parametrize("case", REFERENCE_CASES)
def test_estimate_churn_matches_reference_solutions(case):
    frame_size, counts, *solutions = case
    for method, expected in zip(CHURN_METHODS, solutions, strict=True):
        estimate = estimate_churn(SlotPairs(counts, frame_size), method, capture="absent")
        # The solutions ignore that two tags draw the same RN16 with probability 2⁻¹⁶.
        assert estimate[:3] == pytest.approx(expected, abs=0.06 + 2 * frame_size / 2**16)
        assert estimate.note is None


def test_slot_pairs_counts_only_slots_observed_in_both_scans():
    pairs = slot_pairs(build_scan([0, 1, 2, 2, 1]), build_scan([1, 1, 0, 2]))
    assert pairs.counts.tolist() == [[0, 1, 0], [0, 1, 0], [1, 0, 1]]
    assert pairs.swapped is None


def test_slot_pairs_counts_swapped_fingerprints_and_ignores_bit_error():
    earlier_scan = build_fingerprint_scan([1, 1, 1, 0], [7, 8, 9, 0])
    later_scan = build_fingerprint_scan([1, 1, 2, 1], [6, 0xA5, 0, 3])
    assert slot_pairs(earlier_scan, later_scan).swapped == 1


def test_estimate_churn_with_one_bit_replies_supports_only_ece():
    pairs = slot_pairs(build_scan([0, 1, 1, 0] * 2, reply="bit"), build_scan([0, 2, 1, 1] * 2))
    assert pairs.counts.tolist() == [[2, 2], [0, 4]]
    assert estimate_churn(pairs, "ece").new == pytest.approx(np.log(0.5) / np.log(7 / 8), abs=0.01)
    assert "1-bit" in estimate_churn(pairs, "ace").reason


def test_slot_pairs_rejects_different_keys():
    with pytest.raises(InputError, match=r"differ in \(f, r\)"):
        slot_pairs(build_scan([0]), build_scan([0], seed=2))


@pytest.mark.parametrize("method", CHURN_METHODS)
def test_estimate_churn_for_unchanged_frame_is_zero(method):
    estimate = estimate_churn(SlotPairs(np.diag([368, 368, 264]), 1000, may_capture=False), method)
    assert (estimate.departed, estimate.new) == (0, 0)
    assert estimate.remaining == pytest.approx(1000, abs=2)
    assert estimate.interval["departed"][0] == 0 < estimate.interval["departed"][1] < 15


@pytest.mark.parametrize("method", CHURN_METHODS)
def test_estimate_churn_for_saturated_frame_returns_reason(method):
    document = estimate_churn(SlotPairs(np.diag([0, 0, 500]), 500), method).to_json()
    assert "saturated" in document.pop("reason")
    document.pop("note", None)  # CCE falls back to ECE
    assert set(document.values()) == {None}


@pytest.mark.parametrize("method", CHURN_METHODS)
@pytest.mark.parametrize(
    "counts", [np.diag([200, 0, 56]), [[10, 240, 100], [240, 0, 0], [100, 0, 0]]]
)
def test_estimate_churn_for_impossible_table_returns_reason(method, counts):
    assert "no population explains" in estimate_churn(SlotPairs(counts, 1000), method).reason


@pytest.mark.parametrize("method", ["ece", "ace"])
def test_estimate_churn_for_empty_frame_returns_zero_counts(method):
    assert estimate_churn(SlotPairs(np.diag([500, 0, 0]), 500), method)[:3] == (0, 0, 0)


def test_cce_without_remaining_tags_converges_to_zero():
    counts = np.outer([368, 368, 264], [368, 368, 264]) // 1000
    counts[2, 2] -= 10  # fewer than two independent scans would produce
    estimate = estimate_churn(SlotPairs(counts, 1000), "cce", capture="absent")
    assert estimate.remaining == 0
    assert estimate.departed == pytest.approx(1000, rel=0.05)


@settings(max_examples=300)
@given(
    st.lists(CELL_COUNTS, min_size=9, max_size=9).filter(any),
    st.sampled_from([1, 3, 400]),
    st.sampled_from(CHURN_METHODS),
    st.sampled_from(["detect", "absent"]),
)
def test_estimate_churn_for_any_table_returns_ordered_bounds_or_reason(
    counts, truncation_factor, method, capture
):
    pairs = SlotPairs(counts, max(sum(counts) * truncation_factor, 2))
    estimate = estimate_churn(pairs, method, capture=capture)
    json.dumps(estimate.to_json(), allow_nan=False)
    if estimate.reason is None:
        for name in COUNT_NAMES:
            low, high = estimate.interval[name]
            assert 0 <= low <= getattr(estimate, name) <= high


@pytest.mark.parametrize("method", CHURN_METHODS)
def test_estimate_churn_batch_scalar_and_uncompiled_paths_agree(method):
    tables = [REFERENCE_CASES[0][1], np.diag([0, 0, 500])]
    estimate = estimate_churn(SlotPairs(tables[0], 3000), method)
    batch = estimate_churn_many(tables, 3000, method)
    assert batch.answered.tolist() == [True, False]
    assert tuple(batch.counts[0]) == estimate[:3]
    assert (batch.low[0, 2], batch.high[0, 2]) == estimate.interval["new"]
    uncompiled_estimate = estimate_churn(SlotPairs(tables[0], 3000), method, compiled=False)
    assert uncompiled_estimate.to_json() == estimate.to_json()


@pytest.mark.parametrize(
    ("counts", "frame_size", "message"),
    [
        ([1] * 8, 100, "Give nine"),
        ([1] * 8 + [-1], 100, "negative"),
        ([1.5] * 9, 100, "must be integers"),
        ([10**30] * 9, 100, "must be integers"),
        ([20] * 9, 100, "180 slots were observed"),
        ([0] * 9, 100, "0 slots were observed"),
        ([1] + [0] * 8, 1, "must have 2 to"),
    ],
)
def test_slot_pairs_constructor_rejects_invalid_counts(counts, frame_size, message):
    with pytest.raises(InputError, match=message):
        SlotPairs(counts, frame_size)
