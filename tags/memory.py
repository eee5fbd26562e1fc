"""The four memory banks and their locks (§6.3.2.1, §6.3.2.12.3.5)."""

import numpy as np

from ..base.kernel import Record, inline, step
from ..phy.bits import PackedBits, get_bits, put_bits
from ..phy.commands import Bank
from ..phy.crc import compute_crc16
from ..phy.replies import TagError
from .state import TagArrays, TagState

NO_ERROR = -1  # returned instead of a TagError
KILL_PASSWORD_BIT_OFFSET, ACCESS_PASSWORD_BIT_OFFSET = 0x00, 0x20
PC_BIT_OFFSET = 0x10
_UMI_BIT_OFFSET, _XI_BIT_OFFSET = 0x15, 0x16
# Two lock bits for each area, from the high end: kill password, access password, EPC, TID, User.
TID_PERMALOCKED = 0b00_00_00_11_00
_PERMALOCK_MASK = 0b01_01_01_01_01
_USER_LOCK_MASK = 0b11
_LOCKED, _PERMALOCKED = 0b10, 0b11


@inline
def get_bank_offset(tags: TagArrays, bank: int) -> int:
    """Return the byte offset of `bank` in each row of `tags.memory`."""
    return tags.settings[0]["bank_byte_offsets"][bank]


@inline
def get_stored_epc_word_count(epc_bank: PackedBits) -> int:
    """Return the length field of the PC word in `epc_bank`."""
    return get_bits(epc_bank, PC_BIT_OFFSET, 5)


@inline
def has_umi(epc_bank: PackedBits) -> bool:
    """Return True if the user-memory indicator is set in the PC word of `epc_bank`."""
    return get_bits(epc_bank, _UMI_BIT_OFFSET, 1) == 1


@step
def update_crc_and_umi(tags: TagArrays, index: int) -> None:
    """Recompute the StoredCRC of tag `index` with UMI and XI cleared, and then its UMI bit."""
    epc_bank = tags.memory[index, get_bank_offset(tags, Bank.EPC.value) :]
    put_bits(epc_bank, _UMI_BIT_OFFSET, _XI_BIT_OFFSET - _UMI_BIT_OFFSET + 1, 0)
    stored_crc = compute_crc16(epc_bank[2:], 16 * (1 + get_stored_epc_word_count(epc_bank)))
    put_bits(epc_bank, 0, 16, stored_crc)
    if tags.settings[0].bank_word_counts[Bank.USER.value]:
        user_bank = tags.memory[index, get_bank_offset(tags, Bank.USER.value) :]
        has_user_data = get_bits(user_bank, 3, 5) != 0
        put_bits(epc_bank, _UMI_BIT_OFFSET, 1, 1 if has_user_data else 0)


@inline
def resolve_read_word_count(
    tags: TagArrays, index: int, bank: int, pointer: int, word_count: int
) -> int:
    """Return the length of a Read. A `word_count` of 0 reads to the end of the EPC or the bank."""
    if word_count:
        return word_count
    epc_bank = tags.memory[index, get_bank_offset(tags, Bank.EPC.value) :]
    epc_end = 2 + get_stored_epc_word_count(epc_bank)
    if bank == Bank.EPC and pointer < epc_end:
        return epc_end - pointer
    return max(1, tags.settings[0].bank_word_counts[bank] - pointer)


@step
def check_word_access(
    tag: Record, settings: Record, bank: int, pointer: int, word_count: int, is_write: bool
) -> int:
    """Return NO_ERROR, or the TagError for accessing `word_count` words of `bank` at `pointer`."""
    if pointer + word_count > settings.bank_word_counts[bank]:
        return TagError.MEMORY_OVERRUN.value
    if is_write and bank == Bank.EPC and pointer == 0:
        return TagError.MEMORY_LOCKED.value
    if is_write or bank == Bank.RESERVED:
        for word_address in range(pointer, pointer + word_count):
            area_index = word_address // 2 if bank == Bank.RESERVED else bank + 1
            lock = int(np.int64(tag.lock_bits)) >> 2 * (4 - area_index) & 0b11
            if lock == _PERMALOCKED or (lock == _LOCKED and tag.state != TagState.SECURED):
                return TagError.MEMORY_LOCKED.value
    return NO_ERROR


@inline
def apply_lock(tag: Record, settings: Record, mask: int, action: int) -> int:
    """Apply a Lock's `mask` and `action`. Return NO_ERROR, or a TagError with nothing changed."""
    lock_bits = int(np.int64(tag.lock_bits))
    changed_bits = (lock_bits ^ action) & mask
    if changed_bits & _USER_LOCK_MASK and not settings.bank_word_counts[Bank.USER.value]:
        return TagError.MEMORY_OVERRUN.value
    if changed_bits & (lock_bits & _PERMALOCK_MASK) * 0b11:
        return TagError.MEMORY_LOCKED.value
    tag.lock_bits = lock_bits ^ changed_bits
    return NO_ERROR
