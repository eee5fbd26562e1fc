"""The random forest as a Q policy."""

import numpy as np
import pytest
from in_process_readers import connect_reader

from gen2emu.estimators import exam
from gen2emu.protocols.forest.policy import estimate_tags_forest
from gen2emu.studies.count import published_results
from gen2emu.tags import Population


@pytest.mark.parametrize("frame_size", [8, 16, 32, 128])
def test_estimate_tags_forest_matches_published_mae(frame_size):
    evaluation_set = exam(frame_size)
    estimates = [estimate_tags_forest(*frame) for frame in evaluation_set.frames.T.tolist()]
    published_mae = published_results.MAE["forest"][published_results.FRAME_SIZES.index(frame_size)]
    assert evaluation_set.score(np.array(estimates))[1] == pytest.approx(published_mae, rel=0.1)


def test_stored_predictions_match_new_forest():
    pytest.importorskip("sklearn")
    from gen2emu.protocols.forest.training import build_prediction_table

    table = build_prediction_table(4)
    frames = [(4 - s - c, s, c) for s in range(5) for c in range(5 - s) if s + c]
    expected = [table[frame[1:]] for frame in frames]
    assert [estimate_tags_forest(*frame) for frame in frames] == pytest.approx(expected, abs=1)


@pytest.mark.parametrize("tag_count", [0, 1, 2, 70, 5000])
def test_identify_with_forest_reads_every_tag_efficiently(tag_count):
    inventory = connect_reader(Population(tag_count), q_estimator="forest").identify()
    assert inventory.identified == tag_count
    assert inventory.slots.total < 3.6 * tag_count + 40
