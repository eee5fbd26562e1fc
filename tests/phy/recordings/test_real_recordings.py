"""Third-party hardware recordings, compared with the values of an independent decoder."""

import pytest

from gen2emu.audit import audit
from gen2emu.phy.recordings import decode

# File name and sample rate in hertz.
KARGAS = "kargas_fm0_2Msps_from_eps.f32", 2e6
ANPLUS = "anplus_m4_8Msps.cf32", 8e6
DELFT = "delft_ack_epc_reqrn.txt", 10e6


def decode_frames(shared_directory, file_name, rate_hz):
    return decode(shared_directory / "recordings" / file_name, rate_hz).frames


def test_decode_fm0_software_reader_matches_reference(shared):
    query, rn16, ack, epc = decode_frames(shared, *KARGAS)
    assert query.start_us == pytest.approx(304, abs=1)
    symbols_us = query.tari_us, query.rtcal_us, query.trcal_us
    assert symbols_us == pytest.approx((23.8, 72, 200), abs=0.5)
    assert [query.fields[name] for name in ("session", "target", "q")] == [0, 0, 0]
    assert rn16.rn16 == ack.rn16 == "6756"
    assert f"{int(epc.bits, 2):X}" == "3000" + "300833B2DDD9014000000004" + "793F"
    assert (epc.epc, epc.crc_ok, epc.coding) == ("300833B2DDD9014000000004", True, "FM0")
    assert (rn16.t1_us, epc.t1_us) == pytest.approx((247.6, 248.9), abs=3)
    assert epc.blf_khz == pytest.approx(39.8, rel=0.02)


def test_decode_miller_truncated_at_both_ends_matches_reference(shared):
    first_frame, *complete_frames, last_frame = decode_frames(shared, *ANPLUS)
    assert (first_frame.cause, last_frame.cause) == ("cut-at-start", "cut-at-end")
    assert [frame.name for frame in complete_frames] == (["Select", "Query", "RN16"] * 5)[:-1]
    assert [reply.rn16 for reply in complete_frames[2::3]] == ["7985", "3719", "B485", "1D0E"]
    for select in complete_frames[::3]:
        assert [select.fields[name] for name in ("bank", "pointer", "mask")] == [1, 0x7C, "0000"]
    for reply in complete_frames[2::3]:
        assert (reply.coding, reply.pilot) == ("Miller-4", True)
        assert reply.t1_us == pytest.approx(61, abs=3)
        assert reply.blf_khz == pytest.approx(157, rel=0.02)


def test_decode_pr_ask_without_query_matches_reference(shared):
    ack, epc, req_rn, handle = decode_frames(shared, *DELFT)
    assert (ack.tari_us, ack.rtcal_us) == pytest.approx((7.1, 18), abs=0.1)
    assert [ack.rn16, req_rn.rn16, handle.rn16] == ["FFFF"] * 3
    assert f"{int(epc.bits, 2):X}" == "3400" + "0034B00710ADE30000000000" + "F165"
    assert (epc.epc, epc.coding, handle.name) == ("0034B00710ADE30000000000", "FM0", "Handle")
    assert epc.blf_khz == pytest.approx(613, rel=0.02)


@pytest.mark.parametrize(
    ("file_name", "rate_hz", "violation_count"), [(*KARGAS, 0), (*ANPLUS, 5), (*DELFT, 0)]
)
def test_audit_reports_only_long_delimiters(shared, file_name, rate_hz, violation_count):
    report = audit(shared / "recordings" / file_name, rate_hz=rate_hz).to_json()
    assert [
        (violation["rule"], round(violation["measured_us"], 1))
        for violation in report["violations"]
    ] == [("delimiter", 14.9)] * violation_count
