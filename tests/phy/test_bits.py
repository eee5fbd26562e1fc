import numpy as np
from hypothesis import given, strategies as st

from gen2emu.phy.bits import get_bits, pack_bits, put_bits, unpack_bits


@given(st.text("01", min_size=1, max_size=160), st.data())
def test_get_bits_and_put_bits_any_field_preserve_other_bits(bits, data):
    offset = data.draw(st.integers(0, len(bits) - 1))
    width = data.draw(st.integers(1, min(48, len(bits) - offset)))
    value = data.draw(st.integers(0, 2**width - 1))
    packed = pack_bits(bits)
    assert get_bits(packed, offset, width) == int(bits[offset : offset + width], 2)
    put_bits(packed, offset, width, np.int64(value))
    assert (
        unpack_bits(packed, len(bits))
        == f"{bits[:offset]}{value:0{width}b}{bits[offset + width :]}"
    )
