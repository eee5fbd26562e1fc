"""Decoding corrupted samples: the intact frames survive, and only invalid input is rejected."""

import json
from functools import cache

import numpy as np
import pytest
from hypothesis import given, strategies as st
from recording_builder import RecordingBuilder, generate_random_session

from gen2emu.audit import audit
from gen2emu.base.errors import InputError
from gen2emu.phy import LINKS
from gen2emu.phy.iq.settings import MAX_SAMPLE_MAGNITUDE
from gen2emu.phy.recordings import decode, open_recording

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

FRACTIONS = st.floats(0, 1)
GAINS = st.sampled_from([0, 1, -1, 0.3, 5, 1e-30, 1e12])


@cache
def get_session(seed):
    return generate_random_session(seed)[:2]


@given(
    seed=st.integers(0, 9),
    splices=st.lists(st.tuples(FRACTIONS, FRACTIONS, FRACTIONS, GAINS, GAINS), max_size=4),
    sample_count=st.integers(16, 40_000),
    rate_factor=st.sampled_from([1, 1, 1, 0.3, 0.7, 1.5, 8, 40]),
)
def test_decode_spliced_samples_returns_ordered_frames(seed, splices, sample_count, rate_factor):
    original_samples, rate_hz = get_session(seed)
    samples = original_samples[:sample_count].copy()
    for source_fraction, target_fraction, size_fraction, target_gain, source_gain in splices:
        target = samples[int(target_fraction * len(samples)) :]
        target = target[: int(size_fraction**3 * len(samples))]
        source = original_samples[int(source_fraction * (len(original_samples) - 1)) :]
        added_signal = source_gain * np.resize(source, len(target))
        target[:] = target_gain * target.real.clip(-1e12, 1e12) + added_signal
    recording = open_recording(samples, rate_hz * rate_factor)
    try:
        frames = decode(recording).frames
    except InputError as error:
        # The only valid reason for rejection is that over 1% of the samples are out of range.
        assert "out of range" in str(error)
        assert np.mean(np.abs(samples) >= MAX_SAMPLE_MAGNITUDE) > 0.01
        return
    starts_us = [frame.start_us for frame in frames]
    assert starts_us == sorted(starts_us)
    assert all(frame.start_us <= frame.end_us and frame.describe() is not None for frame in frames)
    json.dumps([frame.to_json() for frame in frames], allow_nan=False)
    if all(frame.cause for frame in frames):
        with pytest.raises(InputError, match="nothing to audit"):
            audit(recording)
    else:
        json.dumps(audit(recording).to_json(), allow_nan=False)


@pytest.mark.parametrize("gain", [0, -1, 0.3, 5, 1e-30, np.nan, np.inf])
@pytest.mark.parametrize("frame_index", range(4, 8))
def test_decode_corrupted_read_preserves_adjacent_reads(frame_index, gain):
    builder = RecordingBuilder(LINKS["e710-244"])
    for _ in range(3):
        builder.add_tag_read()
    samples, corrupted_frame = builder.render_samples(2e6), builder.sent_frames[frame_index]
    midpoint = int(corrupted_frame.start_us + corrupted_frame.end_us)  # at 2 samples per µs
    with np.errstate(invalid="ignore"):
        samples[midpoint - 60 : midpoint + 60] *= gain
    decoded = decode(samples, 2e6)
    adjacent_frames = decoded.frames[:4] + decoded.frames[-4:]
    assert [(frame.bits, frame.cause) for frame in adjacent_frames] == [
        (frame.bits, None) for frame in builder.sent_frames[:4] + builder.sent_frames[-4:]
    ]
    sent_bits = {frame.bits for frame in builder.sent_frames}
    assert {frame.bits for frame in decoded.frames if frame.epc} <= sent_bits


def test_decode_over_one_percent_nan_raises():
    samples = RecordingBuilder(LINKS["e710-244"]).add_tag_read().render_samples(2e6)
    samples[::50] = np.nan
    with pytest.raises(InputError, match="2% of the values are out of range or NaN"):
        decode(samples, 2e6)
