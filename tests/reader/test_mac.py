import numpy as np
import pytest

from gen2emu.phy import crc_bits
from gen2emu.phy.bits import hex_to_bits, pack_bits
from gen2emu.reader.mac import classify_reply
from gen2emu.reader.state import MAC, MacPhase, SlotOutcome


@pytest.mark.parametrize(
    ("pc", "expected_outcome"), [("1000", SlotOutcome.SINGLE), ("3000", SlotOutcome.COLLIDED)]
)
def test_classify_reply_valid_crc_also_requires_pc_length(pc, expected_outcome):
    payload_bits = hex_to_bits(pc + "AAAA0001")
    state = np.rec.array(np.zeros(1, MAC))[0]
    state.phase, state.reply.length = MacPhase.ACK, len(payload_bits) + 16
    state.reply.bits[:8] = pack_bits(payload_bits + crc_bits(payload_bits))
    assert classify_reply(state) == expected_outcome
