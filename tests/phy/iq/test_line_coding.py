import numpy as np
import pytest

from gen2emu.phy.iq.line_coding import encode_reply


def encode_as_text(bits, m, trext=False):
    return "".join(map(str, encode_reply(bits, m, trext)))


@pytest.mark.parametrize(
    ("m", "pilot_cycles", "expected"),
    [
        (1, 0, "11 01 00 10 00 11  01 01 00 10 11"),
        (2, 8, "1010 1001 0101 0110 1001 0110  1010 0101 0110 1010 1001"),
        (4, 16, "10101010 10100101 01010101 01011010 10100101 01011010"),
    ],
)
def test_encode_reply_each_coding_matches_standard_figures(m, pilot_cycles, expected):
    expected = "10" * pilot_cycles + expected.replace(" ", "")
    assert encode_as_text("0010", m).startswith(expected)
    assert encode_as_text("0010", m, trext=True) == "10" * 12 * m + encode_as_text("0010", m)
    assert len(encode_as_text("0010", m)) == 2 * (pilot_cycles + 11 * m)


@pytest.mark.parametrize(("m", "expected_bit_times"), [(1, 1.0), (2, 0.5), (4, 0.5), (8, 0.5)])
def test_encode_reply_min_distance_is_one_bit_for_fm0_and_half_for_miller(m, expected_bit_times):
    """The smaller distance is why no Miller receiver reaches FM0's bit error rate."""
    codewords = np.array([encode_reply(f"{word:06b}", m) for word in range(64)])
    distances = (codewords[:, None] != codewords).sum(axis=2)
    assert distances[distances > 0].min() / (2 * m) == expected_bit_times
