import json
import wave

import h5py
import numpy as np
import pytest
from corruption import CORRUPTION_EDITS, corrupt_bytes
from hypothesis import given, settings, strategies as st
from recording_builder import RecordingBuilder
from scipy.io import savemat, wavfile

from gen2emu.base.errors import InputError
from gen2emu.phy import LINKS
from gen2emu.phy.recordings import SigmfWriter, decode, open_recording
from gen2emu.phy.recordings.formats import arrays

RATE_HZ, EPC = 1_250_000, "E2801160600002084A1B3C5D"
BUILDER = RecordingBuilder(LINKS["fm0-256"]).add_tag_read(epc=EPC, gain=0.1 + 0.05j)
IQ = 0.7 * BUILDER.render_samples(RATE_HZ)
IQ_PAIRS, ENVELOPE = IQ.view(np.float32).reshape(-1, 2), np.abs(IQ)
TIMES_S = np.arange(len(IQ)) / RATE_HZ


def create_text_writer(*columns, **options):
    return lambda path: np.savetxt(path, np.column_stack(columns), **{"comments": ""} | options)


def create_mat_writer(**variables):
    return lambda path: savemat(path, variables)


def write_spreadsheet_csv(path):
    rows = (
        f"{time_s * 1e6:.1f};{value:.4f}".replace(".", ",")
        for time_s, value in zip(TIMES_S, ENVELOPE, strict=True)
    )
    path.write_text("\r\n".join(["Capture of 3 May", "", "TIME (µs);Volt", *rows]), "utf-8-sig")


def write_mat_7_3(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["rx"] = IQ.view([("real", "f4"), ("imag", "f4")])[None]
        file["Fs"] = [[RATE_HZ]]
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def write_24_bit_wav(path):
    sample_bytes = (IQ_PAIRS * 2**23).astype("<i4").view("u1").reshape(-1, 4)[:, :3]
    with wave.open(str(path), "wb") as file:
        file.setparams((2, 3, RATE_HZ, 0, "NONE", ""))
        file.writeframes(sample_bytes.tobytes())


# A name starts with "iq" if the file has IQ samples, and contains "with rate" if it has the rate.
WRITERS_BY_FILE_NAME = {
    "iq.cf32": IQ.tofile,
    "iq, truncated inside a sample.CFILE": lambda path: path.write_bytes(IQ.tobytes()[:-3]),
    "iq.ci16": (IQ_PAIRS * 32767).astype("<i2").tofile,
    "iq.cs8": np.round(IQ_PAIRS * 127).astype("i1").tofile,
    "iq.cu8": np.round(IQ_PAIRS * 127.5 + 127.5).astype("u1").tofile,
    "envelope.f32": ENVELOPE.tofile,
    "iq.npy": lambda path: np.save(path, IQ.astype(">c16")),
    "iq in columns.npy": lambda path: np.save(path, IQ_PAIRS),
    "iq in rows.npy": lambda path: np.save(path, IQ_PAIRS.T.copy()),
    "envelope with rate.npy": lambda path: np.save(path, [TIMES_S, ENVELOPE]),
    "iq with rate.mat": create_mat_writer(x=IQ, fs=RATE_HZ, taps=np.ones(20)),
    "iq in two variables.mat": create_mat_writer(Q=IQ.imag, I=IQ.real, note="text"),
    "iq in a struct with rate.mat": create_mat_writer(s={"y": IQ, "Fs": RATE_HZ}),
    "envelope with rate.mat": create_mat_writer(t=TIMES_S, v=ENVELOPE),
    "iq 7.3 with rate.mat": write_mat_7_3,
    "iq with rate.wav": lambda path: wavfile.write(path, RATE_HZ, (IQ_PAIRS * 32767).astype("i2")),
    "iq 24 with rate.wav": write_24_bit_wav,
    "envelope with rate.wav": lambda path: wavfile.write(path, RATE_HZ, ENVELOPE),
    "envelope.txt": create_text_writer(ENVELOPE),
    "iq.txt": create_text_writer(IQ_PAIRS),
    "iq padded.txt": create_text_writer(IQ_PAIRS[:, ::-1], fmt="%12.6f", header="imag  real"),
    "iq complex.txt": create_text_writer(IQ),
    "iq reversed with rate.csv": create_text_writer(
        TIMES_S, IQ_PAIRS[:, ::-1], delimiter=",", header="t,Q,I"
    ),
    "iq other names.tsv": create_text_writer(IQ_PAIRS, delimiter="\t", header="left\tright"),
    "envelope indexed.csv": create_text_writer(np.arange(len(IQ)), ENVELOPE, delimiter=","),
    "envelope from a scope with rate.csv": create_text_writer(
        TIMES_S - 1e-3, ENVELOPE, delimiter=",", header="Model,DSO\nPoints,1500\nx-axis,1\nsecond,V"
    ),
    "envelope in usec with rate.csv": create_text_writer(
        TIMES_S * 1e6, ENVELOPE, delimiter=",", header="time_usec,value"
    ),
    "envelope from a spreadsheet with rate.csv": write_spreadsheet_csv,
    "envelope, CR line endings.csv": create_text_writer(ENVELOPE, newline="\r"),
    "envelope in one row.csv": lambda path: np.savetxt(path, ENVELOPE[None], delimiter=","),
}


@pytest.mark.parametrize("name", WRITERS_BY_FILE_NAME)
def test_open_recording_each_format_returns_same_samples_and_epc(tmp_path, name):
    WRITERS_BY_FILE_NAME[name](tmp_path / name)
    recording = open_recording(tmp_path / name, None if "with rate" in name else RATE_HZ)
    assert (recording.rate_hz, recording.is_iq) == (RATE_HZ, name.startswith("iq"))
    expected_samples = IQ if recording.is_iq else ENVELOPE
    assert recording.read_samples(0, 1000) == pytest.approx(expected_samples[:1000], abs=0.015)
    assert decode(recording).epcs == {EPC: 1}


def test_open_recording_format_and_channel_resolve_ambiguous_file(tmp_path):
    IQ.tofile(tmp_path / "source")
    assert open_recording(tmp_path / "source", RATE_HZ, format="CF32").is_iq
    savemat(tmp_path / "two.mat", {"tx": ENVELOPE > 0.3, "rx": ENVELOPE})
    with pytest.raises(InputError, match="several signals: tx, rx"):
        open_recording(tmp_path / "two.mat", RATE_HZ)
    assert decode(open_recording(tmp_path / "two.mat", RATE_HZ, channel="rx")).epcs == {EPC: 1}
    create_text_writer(ENVELOPE, IQ_PAIRS, delimiter=",")(tmp_path / "three.csv")
    assert open_recording(tmp_path / "three.csv", RATE_HZ, channel="2,3").is_iq


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("a.bin", b"1234", '`format="cf32"`'),
        ("a.cf32", b"", "no samples"),
        ("a.cf32", np.random.default_rng(0).bytes(80_000), "another type"),
        ("a.npy", b"not an array", "corrupt or not in npy format"),
        ("a.mat", b"not a matrix" * 20, "corrupt or not in mat format"),
        ("a.wav", b"RIFF1234", "corrupt or not in wav format"),
        ("a.sigmf", b"no archive", "not a plain tar"),
        ("a.txt", b"0.5\n0.4\n0.5\noops\n0.3\n0.5\n", r"line 4, column 1: 'oops' is not a number"),
        ("a.txt", b"one\ntwo\n", "no column of numbers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_decode_invalid_file_raises_with_cause(tmp_path, name, contents, message):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(InputError, match=message):
        decode(tmp_path / name, RATE_HZ)


def test_open_recording_pickled_npy_raises(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}] * 20), allow_pickle=True)
    with pytest.raises(InputError, match="Python objects"):
        open_recording(tmp_path / "a.npy", RATE_HZ)


@pytest.mark.parametrize(
    "name", ["iq in a struct with rate.mat", "iq 7.3 with rate.mat", "iq 24 with rate.wav"]
)
def test_open_recording_oversized_in_memory_format_raises(tmp_path, monkeypatch, name):
    WRITERS_BY_FILE_NAME[name](tmp_path / name)
    monkeypatch.setattr(arrays, "MAX_LOADED_BYTES", 10_000)
    with pytest.raises(InputError, match="Save it as"):
        open_recording(tmp_path / name)


@pytest.fixture(scope="module")
def recordings_directory(tmp_path_factory):
    """One valid file per format, and the data file that a corrupted SigMF metadata file uses."""
    directory = tmp_path_factory.mktemp("recordings")
    for name, write_file in WRITERS_BY_FILE_NAME.items():
        write_file(directory / name)
    with SigmfWriter(directory / "corrupted", RATE_HZ) as writer:
        writer.write(IQ)
    writer.meta_path.rename(directory / "iq.sigmf-meta")
    return directory


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=2 * settings().max_examples)
@given(name=st.sampled_from([*WRITERS_BY_FILE_NAME, "iq.sigmf-meta"]), edits=CORRUPTION_EDITS)
def test_decode_corrupted_file_returns_frames_or_names_file(recordings_directory, name, edits):
    original_path = recordings_directory / name
    path = original_path.with_stem("corrupted")
    path.write_bytes(corrupt_bytes(original_path.read_bytes(), edits))
    try:
        decoded = decode(path, None if "with rate" in name or "sigmf" in name else RATE_HZ)
    except InputError as error:
        assert str(path.with_suffix("")) in str(error)
        # Any bytes are valid integer samples, so such a file is rejected only if it has none.
        assert path.suffix not in (".ci16", ".cs8", ".cu8") or path.stat().st_size < 4
        return
    json.dumps([decoded.notes, *(frame.to_json() for frame in decoded.frames)], allow_nan=False)


@pytest.mark.parametrize(
    "name", ["iq.cf32", "iq.ci16", "iq.cu8", "envelope.f32", "iq.npy", "iq with rate.wav"]
)
def test_decode_corrupted_final_samples_returns_epc(recordings_directory, tmp_path, name):
    (tmp_path / name).write_bytes((recordings_directory / name).read_bytes()[:-8] + b"\xff" * 8)
    assert decode(tmp_path / name, RATE_HZ).epcs == {EPC: 1}


@pytest.mark.parametrize("size_field", [0, 1000, 0xFFFFFFFF])
@pytest.mark.parametrize("name", ["iq with rate.wav", "iq 24 with rate.wav"])
def test_decode_wav_with_wrong_size_fields_reads_to_end(tmp_path, name, size_field):
    WRITERS_BY_FILE_NAME[name](path := tmp_path / name)
    contents = bytearray(path.read_bytes())
    contents[4:8] = contents[40:44] = size_field.to_bytes(4, "little")
    path.write_bytes(contents)
    decoded = decode(path)
    assert (len(decoded.recording), decoded.epcs) == (len(IQ), {EPC: 1})


def test_open_recording_wav_with_trailing_chunk_excludes_it(tmp_path):
    WRITERS_BY_FILE_NAME["iq with rate.wav"](path := tmp_path / "a.wav")
    path.write_bytes(path.read_bytes() + b"LIST\x04\0\0\0INFO")
    assert len(open_recording(path)) == len(IQ)
