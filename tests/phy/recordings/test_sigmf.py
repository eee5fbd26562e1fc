"""SigMF reading and writing, checked against the reference `sigmf` package."""

import json

import numpy as np
import pytest
import sigmf
from recording_builder import RecordingBuilder

from gen2emu.base.errors import InputError
from gen2emu.phy import LINKS
from gen2emu.phy.recordings import SigmfWriter, decode, open_recording
from gen2emu.phy.recordings.decoder import iter_rows
from gen2emu.phy.recordings.formats import arrays

SAMPLES = (np.random.default_rng(0).uniform(-0.9, 0.9, 400).view(complex)).astype(np.complex64)


def load_and_validate(path):
    reference_file = sigmf.fromfile(path)
    reference_file.validate()
    return reference_file


def read_all_samples(recording):
    return recording.read_samples(0, len(recording))


def test_sigmf_writer_output_passes_reference_validation(tmp_path):
    with SigmfWriter(tmp_path / "run.1", 2e6, frequency_hz=915e6) as writer:
        writer.annotate(50, 10.2, "ACK", 'say "RN16"')
        writer.write(SAMPLES[:150])
        writer.annotate(5, 20, "Query")
        writer.write(SAMPLES[150:])
    reference_file = load_and_validate(tmp_path / "run.1.sigmf-meta")
    assert (reference_file.read_samples() == SAMPLES).all()
    assert reference_file.get_captures()[0]["core:frequency"] == 915e6
    assert [tuple(annotation.values()) for annotation in reference_file.get_annotations()] == [
        (10, 40, "Query"),
        (100, 21, "ACK", 'say "RN16"'),
    ]


def test_sigmf_writer_output_is_valid_before_close(tmp_path):
    with SigmfWriter(tmp_path / "live", 1e6) as writer:
        for start_us in (0, 100):
            writer.annotate(start_us, 10, "QueryRep")
            writer.write(SAMPLES[:100])
        assert len(load_and_validate(tmp_path / "live.sigmf-meta").get_annotations()) == 2


def test_sigmf_writer_existing_file_raises_without_writing(tmp_path):
    (tmp_path / "a.sigmf-data").write_text("original")
    with pytest.raises(InputError, match="already exists"):
        SigmfWriter(tmp_path / "a", 1e6)
    assert (tmp_path / "a.sigmf-data").read_text() == "original"
    assert not (tmp_path / "a.sigmf-meta").exists()


def write_reference_pair(path, values, datatype, **extra_fields):
    values.tofile(f"{path}.sigmf-data")
    global_info = {"core:datatype": datatype, "core:sample_rate": 4e6} | extra_fields
    reference_file = sigmf.SigMFFile(data_file=f"{path}.sigmf-data", global_info=global_info)
    reference_file.add_capture(0, {"core:frequency": 866e6})
    reference_file.tofile(f"{path}.sigmf-meta")
    return reference_file


@pytest.mark.parametrize("suffix", ["", ".sigmf-meta", ".sigmf-data", ".sigmf"])
def test_open_recording_reads_reference_output(tmp_path, suffix):
    values = np.round(SAMPLES.view(np.float32) * 32768).astype(">i2")
    reference_file = write_reference_pair(tmp_path / "a", values, "ci16_be")
    if suffix == ".sigmf":
        reference_file.archive(tmp_path / "a.sigmf")
        (tmp_path / "a.sigmf-data").unlink()
    recording = open_recording(tmp_path / f"a{suffix}")
    assert (recording.rate_hz, recording.frequency_hz) == (4e6, 866e6)
    assert read_all_samples(recording) == pytest.approx(SAMPLES, abs=1e-4)


def test_open_recording_multichannel_sigmf_requires_channel(tmp_path):
    write_reference_pair(tmp_path / "a", SAMPLES, "cf32_le", **{"core:num_channels": 2})
    assert (read_all_samples(open_recording(tmp_path / "a", channel=2)) == SAMPLES[1::2]).all()
    with pytest.raises(InputError, match="2 channels"):
        open_recording(tmp_path / "a")


@pytest.mark.parametrize(
    ("invalid_fields", "message"),
    [
        ({"core:version": "2.0.0"}, r"SigMF 2\.0\.0"),
        ({"core:datatype": "complex"}, "not a sample type"),
        ({"core:sample_rate": "fast"}, "core:sample_rate"),
        ({"core:trailing_bytes": 10**6}, "no samples"),
    ],
)
def test_open_recording_invalid_metadata_raises_with_cause(tmp_path, invalid_fields, message):
    SAMPLES.tofile(tmp_path / "a.sigmf-data")
    global_info = {"core:datatype": "cf32_le", "core:sample_rate": 1e6} | invalid_fields
    (tmp_path / "a.sigmf-meta").write_text(json.dumps({"global": global_info}))
    with pytest.raises(InputError, match=message):
        open_recording(tmp_path / "a.sigmf-meta")


@pytest.mark.parametrize("compression", ["gz", "xz", "zip"])
def test_open_recording_reads_compressed_archive(tmp_path, monkeypatch, compression):
    path = tmp_path / f"b.sigmf.{compression}"
    write_reference_pair(tmp_path / "a", SAMPLES, "cf32_le").archive(path)
    assert (read_all_samples(open_recording(path)) == SAMPLES).all()
    monkeypatch.setattr(arrays, "MAX_LOADED_BYTES", 1000)
    with pytest.raises(InputError, match="loaded into memory"):
        open_recording(path)


@pytest.mark.parametrize("channel", [None, "1,2"])
def test_open_recording_two_real_channels_returns_iq(tmp_path, channel):
    write_reference_pair(tmp_path / "a", SAMPLES, "rf32_le", **{"core:num_channels": 2})
    assert (read_all_samples(open_recording(tmp_path / "a", channel=channel)) == SAMPLES).all()


def write_pair_with_gap(path, gap_us, second_capture):
    """Write one read at 2 MS/s, without the 190 samples from `gap_us` on."""
    builder = RecordingBuilder(LINKS["fm0-40"]).add_tag_read(t2_us=200)
    samples = np.delete(builder.render_samples(2e6), slice(2 * gap_us, 2 * gap_us + 190))
    captures = [
        {"core:sample_start": 0, "core:datetime": "2026-01-01T00:00:00.000000Z"},
        {"core:sample_start": 2 * gap_us, "core:frequency": 920e6, **second_capture},
    ]
    with SigmfWriter(path, 2e6, captures=captures) as writer:
        writer.write(samples)


@pytest.mark.parametrize(
    ("gap_us", "second_capture", "expected_causes", "expected_flags"),
    [
        (2000, {"core:global_index": 4190}, [None] * 4, [0, 0, 1, 0]),
        (2000, {"core:datetime": "2026-01-01T00:00:00.002095Z"}, [None] * 4, [0, 0, 1, 0]),
        (1700, {"core:global_index": 3590}, [None, "lost-samples", None, None], [0, 1, 0, 0]),
    ],
)
def test_decode_declared_gap_marks_rows(
    tmp_path, gap_us, second_capture, expected_causes, expected_flags
):
    write_pair_with_gap(tmp_path / "a", gap_us, second_capture)
    decoded = decode(tmp_path / "a")
    assert decoded.recording.sample_gaps == ((2 * gap_us, 190),)
    assert [frame.cause for frame in decoded.frames] == expected_causes
    assert "190 lost samples" in decoded.notes[0]
    [rows] = iter_rows(decoded.front_end)
    assert rows["follows_sample_loss"].tolist() == expected_flags


def test_decode_sigmf_option_keeps_captures_of_window(cli, tmp_path):
    write_pair_with_gap(tmp_path / "a", 2000, {"core:global_index": 4190})
    assert cli("decode", tmp_path / "a", "--from-us", 100, "--sigmf", tmp_path / "b").status == 0
    assert load_and_validate(tmp_path / "b.sigmf-meta").get_captures() == [
        {
            "core:sample_start": 0,
            "core:datetime": "2026-01-01T00:00:00.000100Z",
            "core:global_index": 200,
        },
        {"core:sample_start": 3800, "core:global_index": 4190, "core:frequency": 920e6},
    ]
