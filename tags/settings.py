"""Derives a population's SETTINGS record from its chip model."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..base.constants import INFINITE_TIME_NS
from ..phy.commands import Bank
from .chip import Chip
from .epc import TID_WORDS
from .state import SETTINGS

_RESERVED_WORDS = 4


def create_settings(chip: Chip, bit_error_rate: float, blf_drift_per_s: float) -> NDArray[Any]:
    """Return a one-element SETTINGS array for an empty population on the ideal channel."""
    settings = np.zeros(1, SETTINGS)
    settings["is_ideal_channel"], settings["next_update_ns"] = 1, INFINITE_TIME_NS
    settings["s1_persistence_ns"] = chip.s1_persistence_s * 1e9
    settings["persistence_ns"] = chip.persistence_s * 1e9
    settings["t2_limit_tpri"] = chip.t2_limit_tpri
    settings["write_delay_ns"] = chip.write_ms * 1e6
    settings["bit_error_rate"] = bit_error_rate
    settings["blf_drift_per_ns"] = blf_drift_per_s / 1e9
    word_counts = [_RESERVED_WORDS, 2 + chip.epc_words, TID_WORDS, chip.user_words]
    settings["bank_word_counts"] = word_counts
    # The EPC bank is stored last, so that it can grow without moving the others.
    storage_order = [Bank.RESERVED, Bank.TID, Bank.USER, Bank.EPC]
    byte_counts = [2 * word_counts[bank] for bank in storage_order]
    settings["bank_byte_offsets"][0, storage_order] = np.cumsum([0, *byte_counts[:-1]])
    return settings
