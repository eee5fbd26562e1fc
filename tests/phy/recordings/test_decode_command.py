import pytest
import sigmf
from recording_builder import RecordingBuilder, append_crc, build_epc_reply

from gen2emu.phy import LINKS

EPC = "E2801160600002084A1B3C5D"


@pytest.fixture
def capture_path(tmp_path):
    """A recording at 2 MS/s of one read, a carrier gap, and an EPC reply with a bad CRC."""
    builder = RecordingBuilder(LINKS["e710-223"]).add_tag_read(epc=EPC).add_carrier_gap(1000)
    builder.add_command("ACK", rn16=0xBEEF).add_reply("EPC", build_epc_reply(EPC)[:-16] + "0" * 16)
    builder.render_samples(2e6).tofile(tmp_path / "capture.cf32")
    return tmp_path / "capture.cf32"


def test_decode_json_has_documented_keys(cli, capture_path):
    arguments = "decode", capture_path, "--rate", "2e6", "--json"
    outcome = cli(*arguments)
    assert outcome.status == 0
    query, rn16, ack, epc, _, bad_epc = outcome.json["frames"]
    assert (query["name"], query["crc_ok"], query["fields"]["m"]) == ("Query", True, 1)
    assert query["start_us"] == pytest.approx(200, abs=0.3)
    assert rn16["rn16"] == ack["rn16"] == f"{int(rn16['bits'], 2):04X}"
    assert (epc["epc"], epc["pc"], epc["crc_ok"]) == (EPC, "3000", True)
    assert (bad_epc["name"], bad_epc["cause"], bad_epc["crc_ok"]) == ("EPC", "bad-crc", False)
    assert "epc" not in bad_epc
    assert (outcome.json["epcs"], outcome.json["failures"]) == ({EPC: 1}, {"bad-crc": 1})
    assert len(outcome.json["carrier_gaps_us"]) == 1
    assert "frames" not in cli(*arguments, "--summary").json


def test_decode_json_pointer_over_64_bits_reports_failed_frame(cli, tmp_path):
    bits = append_crc("1100001011" + "11111111" * 10 + "01111111" + "00000001" + "0" * 16)
    builder = RecordingBuilder(LINKS["e710-223"]).add_tag_read().add_command("Read", bits=bits)
    builder.render_samples(2e6).tofile(path := tmp_path / "read.cf32")
    frame = cli("decode", path, "--rate", "2e6", "--json").json["frames"][-1]
    assert (frame["bits"], frame["cause"]) == (bits, "bad-length")


def test_decode_text_lists_frames_and_causes(cli, capture_path):
    output = cli("decode", capture_path, "--rate", "2e6").out
    assert f"{EPC}  (Miller-2, 320.0 kHz" in output
    assert "FAILED, bad-crc: the signal is clean" in output


def test_decode_without_rate_reports_estimate_and_flag(cli, capture_path):
    outcome = cli("decode", capture_path, "--json")
    assert outcome.status == 2
    assert "near 2e6. Set --rate" in outcome.json["error"]


def test_decode_window_saves_plot_and_annotated_sigmf(cli, capture_path, tmp_path):
    plot_path, sigmf_path = tmp_path / "window.svg", tmp_path / "copy"
    options = "--from-us", 100, "--to-us", 3000, "--plot", plot_path, "--sigmf", sigmf_path
    assert cli("decode", capture_path, "--rate", 2e6, *options).status == 0
    assert f"EPC {EPC}" in plot_path.read_text()
    sigmf_file = sigmf.fromfile(sigmf_path)
    sigmf_file.validate()
    labels = [annotation["core:label"] for annotation in sigmf_file.get_annotations()]
    assert (labels, len(sigmf_file)) == (["Query", "RN16", "ACK", "EPC"], 5800)
    assert sigmf_file.get_annotations()[0]["core:sample_start"] == pytest.approx(200, abs=1)
    assert cli("decode", sigmf_path, "--json").json["epcs"] == {EPC: 1}
    assert "already exists" in cli("decode", sigmf_path, "--plot", plot_path).err
    assert "is the input" in cli("decode", sigmf_path, "--sigmf", sigmf_path, "--overwrite").err
    assert len(sigmf.fromfile(sigmf_path)) == 5800
