import numpy as np
import pytest
from in_process_readers import connect_reader
from scipy import stats

from gen2emu.tags import Population


@pytest.mark.parametrize(("tag_count", "q"), [(3, 1), (20, 4), (150, 5)])
def test_slot_occupancy_matches_explicit_slot_counters(tag_count, q):
    reader, trial_count = connect_reader(Population(tag_count), "fm0-256"), 4000
    slot_counts = np.array([reader.listen(q)[:2] for _ in range(trial_count)])  # empty, single
    slot_counters = np.random.default_rng(1).integers(2**q, size=(trial_count, tag_count))
    tags_per_slot = (slot_counters[:, :, None] == np.arange(2**q)).sum(axis=1)
    for occupancy in (0, 1):
        expected_counts = (tags_per_slot == occupancy).sum(axis=1)
        assert stats.ks_2samp(slot_counts[:, occupancy], expected_counts).pvalue > 0.001


def test_read_order_with_prefetch_is_uniform():
    reader = connect_reader(Population(6000), "fm0-256")
    serials = np.array([[int(epc[-8:], 16) for epc in reader.identify().epcs] for _ in range(40)])
    assert (np.diff(np.sort(serials), axis=1) == 1).all()
    # Test the joint distribution of the deciles of consecutive reads, among the first 100.
    deciles = (serials[:, :100] - serials.min()) // 600
    decile_pairs = 10 * deciles[:, ::2] + deciles[:, 1::2]
    assert stats.chisquare(np.bincount(decile_pairs.ravel(), minlength=100)).pvalue > 0.001


def test_first_read_is_uniform_over_tags():
    reader = connect_reader(Population(8), "fm0-256")
    first_epcs = [reader.identify().epcs[0] for _ in range(1600)]
    assert stats.chisquare(np.unique(first_epcs, return_counts=True)[1]).pvalue > 0.001


@pytest.mark.parametrize(("sends_nak", "expected_query_rep"), [(True, 32768), (False, 32769)])
def test_slot_counter_of_unacknowledged_tag_wraps(sends_nak, expected_query_rep):
    reader = connect_reader(Population(1), "fm0-256")
    reader.send("Query", q=0)
    if sends_nak:
        reader.send("NAK")
    reply_numbers = [number for number in range(1, 32800) if reader.send_bits("0000")]
    assert reply_numbers == [expected_query_rep]
