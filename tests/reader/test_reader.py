import pytest
from in_process_readers import connect_reader

from gen2emu.base.errors import InputError
from gen2emu.phy import LINKS
from gen2emu.reader import Reader
from gen2emu.tags import Population


@pytest.mark.parametrize(("reply", "busy_slot_us"), [("bit", 156), ("rn16", 216)])
def test_scan_nominal_air_time_matches_published_slot_times(reply, busy_slot_us):
    _, slots = connect_reader(Population(700)).scan(1000, reply=reply)
    scan_overhead_us = (134 - 4) * 18.5  # Scan replaces the first QueryRep
    busy_count = 1000 - slots.empty
    assert slots.air_us == 113 * slots.empty + busy_slot_us * busy_count + scan_overhead_us


@pytest.mark.parametrize("link_name", LINKS)
def test_listen_air_time_matches_link_slot_times(link_name):
    link, reader = LINKS[link_name], connect_reader(Population(300), link_name)
    query_bits = reader.build_command("Query", q=9)
    slots = reader.listen(9)
    expected_us = slots.empty * link.slot_us(0) + (512 - slots.empty) * link.slot_us(16)
    expected_us += link.command_us(22, query_bits.count("1"), True) - link.command_us(4, 0)
    assert slots.air_us == pytest.approx(expected_us, rel=2e-5)


def test_advance_clock_to_never_moves_backwards():
    reader = connect_reader(Population())
    reader.advance_clock_to(5000)
    reader.advance_clock_to(1000)
    assert reader.now_ns == 5000


@pytest.mark.parametrize(
    ("invalid_call", "expected_message"),
    [
        (lambda: Reader(Population()), "InProcess.*got Population"),
        (lambda: connect_reader(Population(), q_estimator="ilmc"), "Did you mean ilcm"),
        (lambda: connect_reader(Population(), silence_wait_us=-5), "silence_wait_us is -5"),
        (lambda: connect_reader(Population(), silence_wait_us=5e6), "silence_wait_us is 5e"),
        (lambda: connect_reader(Population()).send("NAK", wait_us=-1), "wait_us is -1"),
        (lambda: connect_reader(Population()).scan(10, 11), r"\b11\b"),
        (lambda: connect_reader(Population()).carrier_on(300), "antenna is 300"),
        (lambda: connect_reader(Population()).carrier_on(1, 30, 915.25), "pass 915250"),
    ],
)
def test_reader_invalid_argument_raises_input_error(invalid_call, expected_message):
    with pytest.raises(InputError, match=expected_message):
        invalid_call()
