"""Discard the frames that only a signal other than Gen2 supports."""

import numpy as np

from ...replies import is_plain_epc_reply
from .records import FailureCause, Rows, RowType

_MIN_UNPROMPTED_SNR_DB = 12.0  # for a reply without a valid CRC in a recording without commands
_MAX_LEVEL_DB = 6.0  # a larger step has no carrier to be relative to


class FalseFrameFilter:
    """Filters successive chunks. Once a command is valid, every later frame is kept."""

    def __init__(self) -> None:
        self.has_seen_command = self._has_seen_reply = False

    def select_rows(self, rows: Rows) -> Rows:
        """Return `rows` without failed or weak frames, unless others show a Gen2 link."""
        self.has_seen_command = self.has_seen_command or bool(rows["kind"].any())
        if self.has_seen_command:
            return rows
        has_no_carrier = rows["level_db"] > _MAX_LEVEL_DB
        rows["level_db"][has_no_carrier] = rows["phase_deg"][has_no_carrier] = np.nan
        lengths, causes = rows["length"], rows["cause"]
        is_strong = rows["snr_db"] >= _MIN_UNPROMPTED_SNR_DB
        is_rn16 = is_strong & (lengths == 16) & (causes == FailureCause.NONE)
        # A tone resembles a run of equal bits, and the CRC of FFFF is FFFF.
        first_bytes, second_bytes = rows["bits"][:, :2].T
        is_tone = (first_bytes == second_bytes) & np.isin(first_bytes, (0x00, 0xFF))
        self._has_seen_reply |= bool(((rows["crc_ok"] | is_rn16) & ~is_tone).any())
        if self._has_seen_reply:
            return rows
        is_demodulated_command = rows["tari"] > 0
        is_clean_reply = is_strong & (causes == FailureCause.BAD_CRC) & ~is_tone
        is_clean_reply &= is_plain_epc_reply(rows["bits"], lengths)
        return rows[is_clean_reply | is_demodulated_command | (rows["row_type"] > RowType.REPLY)]
