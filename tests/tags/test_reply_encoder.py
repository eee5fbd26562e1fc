import numpy as np
import pytest
from in_process_readers import acquire_handle, connect_reader
from scipy import stats

from gen2emu.phy import LINKS
from gen2emu.phy.bits import hex_to_bits
from gen2emu.tags import Chip, Population


def test_epc_reply_matches_recording_of_real_tag():
    reader = connect_reader(Population(["E2004216CB60601500951ED6"]), "fm0-256")
    reply = reader.send("ACK", rn16=reader.send("Query", q=0)["rn16"])
    assert reply.symbols == hex_to_bits("3000 E2004216CB60601500951ED6 B91F")


def test_truncated_reply_matches_example_in_standard():
    reader = connect_reader(Population(["111122223333444455556666"]), "fm0-256")
    mask = hex_to_bits("11112222333344445555")
    reader.send("Select", target=4, bank=1, pointer=32, mask=mask, truncate=1)
    reply = reader.send("ACK", rn16=reader.send("Query", sel=3, q=0)["rn16"])
    assert reply.symbols == "00000" + hex_to_bits("6666 C390")


def test_reply_timing_at_full_variation_spans_tolerance():
    link = LINKS["speedway-0"]
    reader = connect_reader(Population(400, chip=Chip(clock_variation=1, t1_variation=1)), link)
    reader.send("Query", q=12)
    delays_us, blf_errors = [], []
    for _ in range(4095):
        command_end_us = reader.now_us + link.command_us(4, 0)
        if (reply := reader.send_bits("0000")) and not reply.collided:
            delays_us.append(reply.start_us - command_end_us)
            blf_errors.append(link.reply_us(16) / reply.duration_us - 1)
    assert (min(delays_us), max(delays_us)) == pytest.approx(link.t1_range_us, abs=0.2)
    assert link.t1_range_us[0] < min(delays_us) and max(delays_us) < link.t1_range_us[1]
    assert -0.15 < min(blf_errors) < -0.14 and 0.14 < max(blf_errors) < 0.15


def test_delayed_reply_starts_after_write_time_with_pilot_tone():
    reader = connect_reader(Population(1, chip=Chip(write_ms=4)), "fm0-256")
    handle = acquire_handle(reader)
    bits = reader.build_command("BlockErase", bank=3, pointer=0, words=1, handle=handle)
    command_end_us = reader.now_us + reader.link.command_us(len(bits), bits.count("1"))
    reply = reader.send_bits(bits)
    assert reply.start_us - command_end_us == pytest.approx(4000, abs=0.01)
    assert reply.duration_us == pytest.approx((18 + 33 + 1) / 0.256, abs=0.01)


def test_reply_bit_errors_match_configured_rate():
    reader = connect_reader(Population(1, bit_error_rate=0.05), "fm0-256")
    fingerprints = [reader.scan(2, seed=1, reply="fingerprint")[0].words.max() for _ in range(2000)]
    error_count = np.bitwise_count(np.array(fingerprints) ^ stats.mode(fingerprints).mode).sum()
    assert error_count / (16 * 2000) == pytest.approx(0.05, abs=0.004)
