"""Every wire request gets a response or an error message."""

import struct

from frame_strategies import BANKS, BIT_STRINGS, COMMAND_CODES
from hypothesis import given, strategies as st

from gen2emu.phy.bits import pack_bits
from gen2emu.phy.crc import crc_bits
from gen2emu.tags import Population
from gen2emu.tags.server.reader_scheduler import RequestScheduler

SCAN_SIZE_BITS = st.sampled_from([0, 1, 5, 2**31, 2**32 - 1]).map("{:032b}".format)
QUERY_REP_BITS, QUERY_BITS = "0000", "1" + "0" * 16 + "10000"


def fuzz_field(valid_value, bit_width):
    """Return a strategy for a signed field: `valid_value`, or 1 time in 16 an arbitrary value."""
    max_value = 2 ** (bit_width - 1) - 1
    boundary_values = st.sampled_from([0, 1, -1, max_value, max_value // 2])
    arbitrary_values = boundary_values | st.integers(-max_value - 1, max_value)
    return st.integers(0, 15).flatmap(
        lambda choice: arbitrary_values if choice == 15 else st.just(valid_value)
    )


@st.composite
def generate_request_entry(draw, start_ns):
    code = draw(st.sampled_from(COMMAND_CODES))
    bits = code + draw(BIT_STRINGS)
    if len(code) == 16:  # Scan
        bits = f"{code}0000{draw(SCAN_SIZE_BITS)}{draw(SCAN_SIZE_BITS)}{0:032b}{draw(BANKS):02b}"
    bits = draw(st.sampled_from([bits + crc_bits(bits), QUERY_REP_BITS, QUERY_BITS]))
    trcal_ns = 200_000 if bits.startswith(("1000", "11100000")) else 0
    # (valid value, bit width) of each field of an entry, in wire order.
    fields = [(1, 32), (2, 32), (start_ns, 64), (12_500, 32), (25_000, 32), (75_000, 32)]
    fields += [(trcal_ns, 32), (30, 32), (0, 32), (len(bits), 32), (0, 8), (0, 8), (1, 8), (0, 8)]
    values = [draw(fuzz_field(valid_value, bit_width)) for valid_value, bit_width in fields]
    values[0] &= 0xFFF  # a larger repeat count only takes longer
    return struct.pack("<iiqiiiifiibbbb", *values) + pack_bits(bits).tobytes()


@given(st.data())
def test_execute_request_arbitrary_input_returns_response_or_error(data):
    scheduler = RequestScheduler(Population(30))
    for request_index in range(data.draw(st.integers(1, 5))):
        waits_ns = [data.draw(fuzz_field(100_000, 32)) for _ in range(2)]
        header = struct.pack("<iiqii", 1, 0, data.draw(fuzz_field(2**62, 64)), *waits_ns)
        entries = data.draw(st.lists(generate_request_entry(request_index * 10**12), max_size=3))
        ((reader_index, response),) = scheduler.submit_request(
            0, memoryview(header + b"".join(entries))
        )
        assert reader_index == 0
        assert isinstance(response, Exception) or struct.unpack_from("<ii", response)[1] > 0
