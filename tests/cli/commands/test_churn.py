import json
import os

import numpy as np
import pytest
from hypothesis import given, strategies as st

from gen2emu.base.errors import InputError
from gen2emu.estimators.churn import Scan, estimate_churn
from gen2emu.estimators.churn.store import load_scans, save_scans, stored_pairs

PAIRS_TEXT = "1098,223,25,165,749,167,12,125,436"


def build_fingerprint_scan(tag_indices, seed=7, frame_size=4000):
    """Build a scan of the tags at `tag_indices` in a population of 3,000."""
    rng = np.random.default_rng(seed)
    slots, fingerprints = rng.integers([[frame_size], [2**16]], size=(2, 3000))[:, tag_indices]
    words = np.zeros(frame_size, np.uint16)
    words[slots] = fingerprints
    states = np.minimum(np.bincount(slots, minlength=frame_size), 2).astype(np.uint8)
    return Scan(frame_size, seed, states, "fingerprint", words)


@pytest.fixture
def scan_paths(tmp_path):
    """Two scan files with 450 departed and 600 new tags. The first has scans under two keys."""
    earlier_path, later_path = tmp_path / "before.json", tmp_path / "now.json"
    save_scans(earlier_path, [build_fingerprint_scan(np.r_[:2400], seed) for seed in (6, 7)])
    save_scans(later_path, [build_fingerprint_scan(np.r_[450:3000])])
    return earlier_path, later_path


def test_churn_with_pair_counts_prints_each_estimate(cli):
    arguments = ["churn", "--frame", 3000, "--capture", "absent", "--pairs"]
    result = cli(*arguments, PAIRS_TEXT, "--json").json
    assert [result[name]["departed"] for name in ("ece", "cce", "ace")] == [448.3, 471.5, 456.5]
    assert result["ace"]["interval"]["new"] == pytest.approx([583, 646], abs=2)
    nested_list_text = "[[1098, 223, 25], [165, 749, 167],\n [12, 125, 436]]"
    assert cli(*arguments, nested_list_text, "--json").json == result
    assert "456.5 (429–487)" in cli(*arguments, PAIRS_TEXT).out


def test_churn_with_pair_counts_fits_capture_by_default(cli):
    # Simulated from 450, 1,950 and 600 tags. The empty slots alone put departed at 346 to 440.
    arguments = ["churn", "--frame", 3000, "--pairs", "1143,211,18,144,798,148,15,117,406"]
    result = cli(*arguments, "--json").json
    assert result["ace"]["interval"]["remaining"] == pytest.approx([1893, 2012], abs=3)
    assert 0.02 < result["ace"]["capture_rate"] < 0.1
    assert result["cce"]["interval"] == result["ece"]["interval"]
    assert (
        cli(*arguments, "--capture", "absent", "--json").json["ace"]["interval"]["remaining"][1]
        < 1950
    )


def test_churn_with_saturated_frame_prints_reason(cli):
    outcome = cli("churn", "--frame", 50, "--pairs", "0,0,0,0,0,0,0,0,50")
    assert outcome.status == 0
    assert "ACE: saturated" in outcome.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--frame", 3000], "--frame and --pairs"),
        (["--frame", 3000, "--pairs", "1,2,x"], "'x', which is not a number"),
        (["--frame", 3000, "--pairs", ""], "there are 0 slot-pair counts"),
        (["--frame", 3000, "--pairs", "nan,1,1,1"], "must be integers"),
        (["--frame", 3000, "--pairs", "-1e30,1,1,1"], "must be integers"),
        (["--frame", 2000, "--pairs", PAIRS_TEXT], "3000 slots were observed"),
        (["--frame", 3000, "--pairs", PAIRS_TEXT, "--swapped", 750], "749 single-single"),
        (["--frame", 3000, "--pairs", PAIRS_TEXT, "--confidence", 95], "--confidence is 95"),
        (["missing.json", "missing.json"], "missing.json"),
    ],
)
def test_churn_with_invalid_arguments_exits_2(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    outcome = cli("churn", *arguments)
    assert outcome.status == 2
    assert message in outcome.err


def test_churn_with_scan_files_compares_scans_with_common_key(cli, scan_paths):
    result = cli("churn", *scan_paths, "--json").json
    assert result["swapped"] > 0
    assert result["ace"]["departed"] == pytest.approx(450, abs=25)
    assert result["ace"]["new"] == pytest.approx(600, abs=25)


def test_churn_with_scans_from_radio_channel_assumes_capture(cli, tmp_path):
    arguments = ["shelf", "--in-process", "--set", "duration_s=40", "--set", "radio.capture_db=30"]
    run_estimate = cli("run", *arguments, "--out", tmp_path, "--json").json["rounds"][1]["churn"][
        "ace"
    ]
    paths = [tmp_path / "scans" / f"round-{round_number}.json" for round_number in (1, 2)]
    assert cli("churn", *paths, "--json").json["ace"] == run_estimate
    assert "capture_rate" in run_estimate
    assert "capture_rate" not in cli("churn", *paths, "--capture", "absent", "--json").json["ace"]


def test_churn_with_scan_files_without_may_capture_fits_capture(cli, scan_paths):
    for path in scan_paths:
        document = json.loads(path.read_text())
        for scan in document["scans"]:
            del scan["may_capture"]
        path.write_text(json.dumps(document))
    assert cli("churn", *scan_paths, "--json").json["ace"]["capture_rate"] < 0.1


def test_churn_rejects_directory_and_oversized_file(cli, scan_paths, tmp_path):
    assert "round-1.json" in cli("churn", tmp_path, scan_paths[1]).err
    os.truncate(scan_paths[0], 10**9)
    assert "too large" in cli("churn", *scan_paths).err


@pytest.mark.parametrize(
    ("modify_document", "message"),
    [
        (lambda document: document.update(version=2, scans=None), "Upgrade gen2emu"),
        (lambda document: document.pop("format"), "At format"),
        (lambda document: document["scans"][0].update(seed=8), "Set frame and key"),
        (lambda document: document["scans"][0].update(states="01x"), "At scans.0.states"),
        (lambda document: document["scans"][0].update(frame=100), "a frame of 100"),
        (lambda document: document["scans"][0].pop("words"), "one word for each slot"),
    ],
)
def test_churn_with_invalid_scan_file_names_file_and_cause(
    cli, scan_paths, modify_document, message
):
    document = json.loads(scan_paths[1].read_text())
    modify_document(document)
    scan_paths[1].write_text(json.dumps(document))
    outcome = cli("churn", *scan_paths)
    assert outcome.status == 2
    assert message in outcome.err
    assert "now.json" in outcome.err
    assert "--frame" not in outcome.err


@given(st.lists(st.tuples(st.integers(0, 250), st.sampled_from(b'0129"-e,}\xff')), max_size=3))
def test_stored_pairs_with_corrupted_file_estimates_or_raises(tmp_path, byte_edits):
    path = tmp_path / "corrupted.json"
    save_scans(path, [build_fingerprint_scan(np.r_[:20], frame_size=16)], overwrite=True)
    content = bytearray(path.read_bytes())
    for offset, value in byte_edits:
        content[offset % len(content)] = value
    path.write_bytes(content)
    try:
        estimate = estimate_churn(stored_pairs(path, path), compiled=False)
    except InputError as error:
        assert byte_edits, "the unmodified file must load"
        assert "corrupted.json" in str(error)
    else:
        assert estimate.reason or estimate.departed == pytest.approx(0, abs=0.1)


def test_save_scans_round_trips_and_does_not_overwrite(scan_paths):
    (loaded_scan,) = load_scans(scan_paths[1])
    expected_scan = build_fingerprint_scan(np.r_[450:3000])
    assert (loaded_scan.key, loaded_scan.reply) == (expected_scan.key, expected_scan.reply)
    assert np.array_equal(loaded_scan.states, expected_scan.states)
    assert np.array_equal(loaded_scan.words, expected_scan.words)
    with pytest.raises(InputError, match="already exists"):
        save_scans(scan_paths[1], [expected_scan])
