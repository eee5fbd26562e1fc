import ctypes
import json
import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given, strategies as st

from gen2emu.base.errors import InputError
from gen2emu.estimators.count import count_tags
from gen2emu.estimators.evaluation import exam
from gen2emu.estimators.frame_size import compute_next_q
from gen2emu.estimators.monte_carlo import simulate_frames
from gen2emu.estimators.nn import training
from gen2emu.estimators.nn.model_file import DEFAULT_MODEL_PATH, load_weights, save_weights

STRICT_FLAGS = ["-std=c99", "-Wall", "-Wextra", "-Wconversion", "-pedantic", "-Werror"]
FIRMWARE_SOURCE = """#include "gen2emu_count.h"
uint32_t count_tags(uint16_t empty, uint16_t single, uint16_t collided)
{ return gen2emu_count_tags(empty, single, collided); }
uint32_t compute_q(uint32_t tag_count, uint16_t single)
{ return gen2emu_next_q(tag_count, single); }
"""


@pytest.fixture(scope="module")
def frames():
    """Simulated, arbitrary and extreme frames, at every Q and at eight other sizes."""
    rng = np.random.default_rng(8)
    chunks = []
    for frame_size in [*(2**q for q in range(16)), *rng.integers(1, 2**15, 8)]:
        chunks.append(simulate_frames(frame_size, rng.integers(0, 5 * frame_size, 100), rng))
        chunks.append(rng.multinomial(frame_size, rng.dirichlet([0.3] * 3, 200)).T)
        chunks.append(frame_size * np.eye(3, dtype=int))
    return np.hstack(chunks)


@pytest.fixture
def build_directory(tmp_path, monkeypatch):
    """The working directory, which contains firmware.c."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "firmware.c").write_text(FIRMWARE_SOURCE)
    return tmp_path


def require_program(name):
    return pytest.mark.skipif(not shutil.which(name), reason=f"{name} is not installed")


@pytest.mark.parametrize("q", range(16))
def test_nn_error_is_near_bayes_limit(q):
    evaluation_set = exam(2**q, samples=200)
    mae = evaluation_set.score(count_tags(*evaluation_set.frames)).mae
    assert -1e-9 < mae / evaluation_set.limit.mae - 1 < (0.005 if q <= 8 else 0.02)


def test_nn_estimate_is_between_lower_bound_and_four_tags_per_slot(frames):
    estimates = count_tags(*frames)
    assert np.all((frames[1] + 2 * frames[2] <= estimates) & (estimates <= 4 * frames.sum(axis=0)))


def test_nn_estimate_of_improbable_frames_is_near_bayes(frames):
    subset = frames[:, ::9]
    assert count_tags(*subset) == pytest.approx(count_tags(*subset, "bayes"), rel=0.08, abs=1)


def test_default_model_file_is_under_4_kb():
    assert DEFAULT_MODEL_PATH.stat().st_size < 4000


def test_train_converges_and_is_deterministic_per_seed(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "STEP_COUNT", 12)
    monkeypatch.setattr(training, "_PRIOR_FRAMES_PER_Q", 60)
    monkeypatch.setattr(training, "_OUTLIER_FRAMES_PER_Q", 9)
    monkeypatch.setattr("gen2emu.base.constants.MAX_Q", 5)  # limits the frame sizes that are scored
    model_path = tmp_path / "model.json"
    scores = cli("train", "--seed", 5, "--out", model_path, "--json").json["scores"]
    assert all(score["limit"] <= score["mae"] < 1.1 * score["limit"] for score in scores)
    assert np.array_equal(load_weights(model_path), training.train_network(5))
    assert not np.array_equal(load_weights(model_path), training.train_network(6))
    assert "already exists" in cli("train", "--out", model_path).err
    assert "ends in .json" in cli("train", "--out", tmp_path / "model").err


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        ({"version": 2}, "version 2"),
        ({"format": None}, "not a model"),
        ({"weights": []}, "1 to 256 rows"),
        ({"weights": [[0] * 9, [0] * 8]}, "row 2"),
        ({"weights": [[40_000] * 9]}, "row 1"),
        ({"weights": [["0}; injected();"] * 9]}, "row 1"),
        ("[" * 100_000, "not JSON"),
        (" " * 2_000_000, "too large"),
    ],
    ids=range(8),
)
def test_load_weights_rejects_invalid_model(tmp_path, replacement, message):
    if isinstance(replacement, dict):
        replacement = json.dumps(json.loads(DEFAULT_MODEL_PATH.read_text()) | replacement)
    path = tmp_path / "invalid.json"
    path.write_text(replacement)
    with pytest.raises(InputError, match=f"invalid.json.*{message}"):
        count_tags(1, 2, 3, path)


@given(st.lists(st.tuples(st.integers(0, 300), st.sampled_from(b'09"-e.,]\xff')), max_size=3))
def test_count_tags_with_corrupted_model_is_bounded_or_raises(tmp_path, byte_edits):
    path, content = tmp_path / "corrupted.json", bytearray(DEFAULT_MODEL_PATH.read_bytes())
    for offset, value in byte_edits:
        content[offset] = value
    path.unlink(missing_ok=True)
    path.write_bytes(content)
    try:
        assert 8 <= count_tags(1, 2, 3, path) <= 24
    except InputError as error:
        assert byte_edits, "the unmodified model must load"
        assert "corrupted.json" in str(error)


@require_program("cc")
@pytest.mark.parametrize("output_weight", [None, 32767, -32768])
def test_export_c_header_matches_python_exactly(cli, build_directory, frames, output_weight):
    model_path = DEFAULT_MODEL_PATH
    if output_weight:  # these weights produce the largest possible sums
        model_path = build_directory / "extreme.json"
        save_weights(np.full((256, 9), [32767] * 8 + [output_weight]), 0, model_path)
    assert cli("export", "--model", model_path).status == 0
    flags = [*STRICT_FLAGS, "-fsanitize=undefined", "-fsanitize-undefined-trap-on-error"]
    subprocess.run(["cc", *flags, "-shared", "-fPIC", "firmware.c", "-o", "c.so"], check=True)
    library = ctypes.CDLL(build_directory / "c.so")
    for frame, tag_count in zip(frames.T.tolist(), count_tags(*frames, model_path), strict=True):
        assert library.count_tags(*frame) == tag_count
        assert library.compute_q(int(tag_count), frame[1]) == compute_next_q(tag_count, *frame)
    assert library.count_tags(0, 0, 0) == library.count_tags(65535, 65535, 65535) == 0


@require_program("arm-none-eabi-gcc")
def test_export_c_header_links_for_cortex_m_without_libraries(cli, build_directory):
    assert cli("export", "--json").json["weight_bytes"] < 4000
    flags = [
        "-mcpu=cortex-m3",
        "-mthumb",
        "-Os",
        "-ffreestanding",
        "-nostdlib",
        "-Wl,-e,count_tags",
    ]
    subprocess.run(["arm-none-eabi-gcc", *STRICT_FLAGS, *flags, "firmware.c"], check=True)
    size_fields = subprocess.check_output(["arm-none-eabi-size", "a.out"]).split()
    text_bytes, data_bytes, bss_bytes = map(int, size_fields[6:9])
    assert text_bytes < 2000 and data_bytes == bss_bytes == 0
    assert "already exists" in cli("export").err


def test_export_does_not_overwrite_input_model(cli, tmp_path):
    model_path = tmp_path / "model.json"
    shutil.copy(DEFAULT_MODEL_PATH, model_path)
    outcome = cli("export", "--model", model_path, "--out", model_path, "--overwrite")
    assert "is the input" in outcome.err
    assert np.array_equal(load_weights(model_path), load_weights(DEFAULT_MODEL_PATH))
