"""A compact notation for frames in tests."""

from gen2emu.phy.bits import hex_to_bits


def expand_bits(groups):
    """Join space-separated `groups`, which are binary, or hex if they end in "h"."""
    return "".join(
        hex_to_bits(group[:-1]) if group.endswith("h") else group for group in groups.split()
    )
