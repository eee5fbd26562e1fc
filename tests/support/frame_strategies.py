"""Hypothesis strategies for the bits of Gen2 frames."""

from hypothesis import strategies as st

from gen2emu.phy.commands import COMMANDS

COMMAND_CODES = [declaration.code for declaration in COMMANDS.values()]
BANKS = st.integers(0, 3)
_COMMON_BIT_PATTERNS = st.sampled_from(
    ["0", "1", "00", "01", "10", "11", "0" * 8, "1" * 8, "00000001", "0" * 16]
)
BIT_STRINGS = st.lists(_COMMON_BIT_PATTERNS | st.text("01", max_size=16), max_size=12).map("".join)
