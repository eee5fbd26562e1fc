"""Slot pairs with the fingerprints that a receiver recovered from collisions."""

from dataclasses import replace

import numpy as np
import pytest

from gen2emu.base.errors import InputError
from gen2emu.estimators.churn import (
    Observation,
    Scan,
    SlotPairs,
    estimate_churn,
    estimate_churn_many,
    slot_pairs,
)
from gen2emu.estimators.churn.store import load_scans, save_scans
from gen2emu.reader import plan_scan

TRUE_COUNTS = (450, 1950, 600)
A, B, C, D = 0x0000, 0x00FF, 0xFF00, 0xFFFF


def build_exact_confusion():
    """Return the table of a receiver that resolves up to three tags, and none of four or more."""
    confusion = np.zeros((5, 5, 5, 5, 5, 4))
    for departed, remaining, new in np.ndindex(5, 5, 5):
        x, y = min(departed + remaining, 4), min(remaining + new, 4)
        confusion[departed, remaining, new, x, y, remaining if max(x, y) < 4 else 0] = 1
    return confusion


def build_scan(*slots):
    states = np.array([len(words) for words in slots], np.uint8)
    resolved_words = np.array([[*words, D, D, D][:3] for words in slots], np.uint16)
    return Scan(100, 1, states, "fingerprint", resolved_words[:, 0], False, resolved_words)


def simulate_match_counts(frame_size, rng):
    departed, remaining, new = (
        np.bincount(rng.integers(frame_size, size=count), minlength=frame_size).clip(max=4)
        for count in TRUE_COUNTS
    )
    return build_exact_confusion()[departed, remaining, new].sum(axis=0)


@pytest.mark.parametrize(
    ("earlier_words", "later_words", "expected_cell"),
    [
        ((A, B, C), (C, A), (3, 2, 2)),
        ((A, B), (B ^ 0b11, C), (2, 2, 1)),  # two bit errors
        ((A, B), (B ^ 0b111, C), (2, 2, 0)),
        ((A, A ^ 1), (A, C), (2, 2, 1)),  # one word cannot match two
        ((), (D,), (0, 1, 0)),  # the padding is not compared
        ((A, B, C, D), (A, B), (4, 2, 2)),
        ((A, B, C, D), (A, B, C, D), (4, 4, 0)),
    ],
)
def test_slot_pairs_resolved_words_counts_matches(earlier_words, later_words, expected_cell):
    pairs = slot_pairs(build_scan(earlier_words), build_scan(later_words))
    assert pairs.match_counts[expected_cell] == pairs.observed == 1


def test_plan_scan_exact_resolving_receiver_matches_reference_air_time():
    plan = plan_scan(*TRUE_COUNTS, method=Observation.from_confusion(build_exact_confusion()))
    assert plan.reply == "fingerprint"
    # The reference of 132 ms omits the Scan command and the margins, which add 5 ms to ACE too.
    assert plan.air_us == pytest.approx(132_000 + 5_000, rel=0.01)


def test_estimate_churn_many_match_counts_cover_and_narrow_intervals():
    rng, model = np.random.default_rng(1), Observation.from_confusion(build_exact_confusion())
    tables = np.array([simulate_match_counts(1200, rng) for _ in range(300)])
    resolved = estimate_churn_many(tables, 1200, model)
    counted = estimate_churn_many(tables.sum(axis=3), 1200, model)
    for estimates in (resolved, counted):
        is_covered = (estimates.low <= TRUE_COUNTS) & (estimates.high >= TRUE_COUNTS)
        assert is_covered.mean(axis=0).min() > 0.91
    assert np.mean((resolved.high - resolved.low) / (counted.high - counted.low)) < 0.75
    assert estimate_churn(SlotPairs(tables[0], 1200), model)[:3] == tuple(resolved.counts[0])


def test_estimate_churn_other_match_shape_raises_input_error():
    model = Observation.from_confusion(build_exact_confusion())
    with pytest.raises(InputError, match=r"shape \(5, 5, 3\), but `method` models \(5, 5, 4\)"):
        estimate_churn(SlotPairs(np.ones((5, 5, 3), int), 100), model)


def test_save_scans_resolved_words_round_trip(tmp_path):
    scan = build_scan((A, B, C), (), (B,))
    save_scans(tmp_path / "scan.json", [scan])
    assert np.array_equal(load_scans(tmp_path / "scan.json")[0].resolved_words, scan.resolved_words)
    with pytest.raises(InputError, match="3 words per slot"):
        replace(scan, resolved_words=scan.resolved_words[:2])
