"""The rules on the field values of frames with a valid length and CRC, and on truncation."""

from ...base.kernel import Record, inline, step
from ...phy.bits import PackedBits, get_bits, get_field
from ...phy.command_fields import (
    BLOCK_WRITE,
    KILL,
    QUERY,
    SELECT,
    read_pointer,
    shift_field,
)
from ...phy.command_traits import is_block_command
from ...phy.commands import EPC_BIT_OFFSET, SEL_CLEAR, SELECT_TARGET_SL, Bank, CommandKind
from ...phy.replies import (
    MAX_EPC_WORDS,
    MIN_EPC_REPLY_LENGTH,
    TagError,
    get_epc_word_count,
    is_truncated_epc_reply,
)
from ..accumulator import check_condition, is_noise_tolerated
from ..protocol_state import MIN_RELIABLE_REPLY_SNR_DB, UNKNOWN, RoundState, TruncateRequest
from ..rule_definitions import Fault, Rule

_FILE_TYPE_BITS = 8
_MAX_EPC_BITS = 16 * MAX_EPC_WORDS
_XI_BIT_OFFSET, _XEB_BIT_OFFSET = 6, 16  # in an EPC reply
_ERROR_CODE_FIELD = (1, 8)
_VALID_ERROR_CODE_MASK = sum(1 << code for code in TagError)


@inline
def _check_field(
    accumulator: Record, frame: Record, is_valid: bool, fault: Fault, value: int
) -> bool:
    """Report an invalid field `value`. The length check has already counted this frame."""
    return is_valid or check_condition(accumulator, frame, Rule.FORMAT, False, fault, value, 0)


@inline
def _check_truncation(
    accumulator: Record, frame: Record, is_valid: bool, fault: Fault, value: int
) -> bool:
    return check_condition(accumulator, frame, Rule.TRUNCATION, is_valid, fault, value, 0)


@step
def check_command_fields(
    accumulator: Record, state: Record, frame: Record, bits: PackedBits, kind: int
) -> bool:
    """Check the fields of a command with a CRC. Return False if tags ignore the command."""
    if kind == CommandKind.QUERY:
        state.sel = get_field(bits, QUERY.sel)
        if state.truncate_request != TruncateRequest.NONE:
            is_last = state.truncate_request == TruncateRequest.IN_LAST_SELECT
            _check_truncation(accumulator, frame, is_last, Fault.TRUNCATE_NOT_LAST, 0)
            state.truncate_request = TruncateRequest.NONE.value
    elif kind == CommandKind.SELECT:
        return _check_select(accumulator, state, frame, bits)
    elif kind == CommandKind.KILL:  # tags ignore these bits, and execute the command
        rfu = get_field(bits, KILL.rfu)
        _check_field(accumulator, frame, rfu == 0, Fault.KILL_RFU, rfu)
    elif is_block_command(kind):  # both have the same fields up to WordCount
        extra_width = read_pointer(bits, frame.length, BLOCK_WRITE.pointer[0])[1]
        word_count = get_field(bits, shift_field(BLOCK_WRITE.words, extra_width))
        return _check_field(accumulator, frame, word_count > 0, Fault.WORD_COUNT, word_count)
    return True


@step
def _check_select(accumulator: Record, state: Record, frame: Record, bits: PackedBits) -> bool:
    """Check a Select, and record its Truncate in `state`. Return False if tags ignore it."""
    target, bank = get_field(bits, SELECT.target), get_field(bits, SELECT.bank)
    pointer, extra_width = read_pointer(bits, frame.length, SELECT.pointer[0])
    mask_length = get_field(bits, shift_field(SELECT.length, extra_width))
    if not _check_field(accumulator, frame, target <= SELECT_TARGET_SL, Fault.TARGET, target):
        return False
    if bank == Bank.RESERVED and not (
        _check_field(accumulator, frame, pointer == 0, Fault.FILE_TYPE_POINTER, pointer)
        and _check_field(
            accumulator, frame, mask_length == _FILE_TYPE_BITS, Fault.FILE_TYPE_LENGTH, mask_length
        )
    ):
        return False
    if not get_field(bits, shift_field(SELECT.truncate, extra_width + mask_length)):
        if state.truncate_request != TruncateRequest.NONE:
            state.truncate_request = TruncateRequest.IN_EARLIER_SELECT.value
        state.mask_end_residues = max(state.mask_end_residues, 0)
        return True
    if target != SELECT_TARGET_SL:
        return _check_truncation(accumulator, frame, False, Fault.TRUNCATE_TARGET, target)
    if bank != Bank.EPC:
        return _check_truncation(accumulator, frame, False, Fault.TRUNCATE_BANK, bank)
    last_address = pointer + max(mask_length - 1, 0)  # an empty mask is located by its Pointer
    ends_in_epc = 0 <= last_address - EPC_BIT_OFFSET < _MAX_EPC_BITS
    _check_truncation(accumulator, frame, ends_in_epc, Fault.TRUNCATE_MASK_END, last_address)
    state.truncate_request = TruncateRequest.IN_LAST_SELECT.value
    # A tag may have missed any Select, so earlier masks stay possible until the carrier goes off.
    state.mask_end_residues = max(state.mask_end_residues, 0) | 1 << (pointer + mask_length) % 16
    return True


@inline
def check_epc_fields(accumulator: Record, state: Record, frame: Record, bits: PackedBits) -> None:
    """Check the PC word of an EPC reply, or that the reader requested its truncation."""
    if is_truncated_epc_reply(bits, frame.length):
        # A receiver finds this reply's end by trying its CRC, which noise can satisfy by chance.
        if not (is_noise_tolerated(accumulator, frame) or frame.snr_db < MIN_RELIABLE_REPLY_SNR_DB):
            _check_truncated_reply(accumulator, state, frame)
    elif get_epc_word_count(bits) == 1 and get_bits(bits, _XI_BIT_OFFSET, 1):
        has_second_xpc_word = get_bits(bits, _XEB_BIT_OFFSET, 1) == 1
        _check_field(accumulator, frame, not has_second_xpc_word, Fault.XPC_LENGTH, 1)


@step
def _check_truncated_reply(accumulator: Record, state: Record, frame: Record) -> None:
    epc_bit_count, residues = frame.length - MIN_EPC_REPLY_LENGTH, state.mask_end_residues
    if not _check_field(
        accumulator, frame, epc_bit_count <= _MAX_EPC_BITS, Fault.LENGTH, frame.length
    ):
        return
    if state.round_state == RoundState.INVENTORY and not _check_truncation(
        accumulator, frame, state.sel >= SEL_CLEAR, Fault.TRUNCATED_WITH_SEL_ALL, state.sel
    ):
        return
    # With several readers, a tag may follow another reader's Select.
    if residues != UNKNOWN and accumulator.reader_mask == 1 << frame.reader:
        ends_on_word = residues >> -epc_bit_count % 16 & 1 == 1
        fault = Fault.TRUNCATED_LENGTH if residues else Fault.TRUNCATION_NOT_REQUESTED
        _check_truncation(accumulator, frame, ends_on_word, fault, epc_bit_count)


@step
def check_error_code(accumulator: Record, frame: Record, bits: PackedBits) -> None:
    """Check that the code of the error reply `frame` is in Table I.2."""
    code = get_field(bits, _ERROR_CODE_FIELD)
    is_valid = code <= TagError.NON_SPECIFIC and _VALID_ERROR_CODE_MASK >> code & 1 == 1
    _check_field(accumulator, frame, is_valid, Fault.ERROR_CODE, code)
