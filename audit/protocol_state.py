"""The protocol state that the audit tracks for each reader and the tags that it addresses.

Every state starts as unknown, and returns to unknown after a frame that cannot be decoded. No rule
is checked against an unknown state, so a capture can start at any frame.
"""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..base.kernel import Record, inline
from ..phy.command_traits import is_access_command, opens_slot
from ..phy.commands import OPTIONAL_COMMAND_NAMES, CommandKind
from ..phy.custom_commands import EPC_REPLY
from ..phy.frame_records import MAX_READERS

# Kinds of command that the emulated tags do not execute. CommandKind.INVALID is a corrupted one.
OPTIONAL_KIND = len(CommandKind)  # an optional access command
CHALLENGE_KIND = OPTIONAL_KIND + 1
CUSTOM_KIND = OPTIONAL_KIND + 2  # a custom, proprietary or reserved code

UNKNOWN = -1
# Below this Eb/N0, a recorded reply may hide a second tag's, or have wrong bits or a wrong length.
MIN_RELIABLE_REPLY_SNR_DB = 20


class ReplyType(IntEnum):
    """The type of reply that a command requests (Table 6.28)."""

    UNKNOWN = 0
    NONE = 1
    IMMEDIATE = 2
    DELAYED = 3
    IN_PROCESS = 4


class ReplyStatus(IntEnum):
    """What has been received since the last command."""

    NONE = 0
    SINGLE = 1
    COLLIDED = 2
    DAMAGED = 3


class CarrierState(IntEnum):
    UNKNOWN = 0
    OFF = 1
    SETTLING = 2
    ON = 3


class RoundState(IntEnum):
    UNKNOWN = 0
    NONE = 1
    INVENTORY = 2
    SCAN = 3  # or another custom frame whose replies identify no tag
    PLUGIN_INVENTORY = 4


class TagState(IntEnum):
    """The state of the tag that replied in the current slot."""

    UNKNOWN = 0
    NONE = 1
    REPLY = 2
    ACKNOWLEDGED = 3
    OPEN = 4  # or secured


class TruncateRequest(IntEnum):
    """Which of the Selects since the last Query asserted Truncate."""

    NONE = 0
    IN_LAST_SELECT = 1
    IN_EARLIER_SELECT = 2


# `rtcal` is that of the last command; the others are set by the round's Query.
_LINK_DURATIONS = ("rtcal", "tpri", "round_tari", "round_rtcal")
_INTEGER_FIELDS = (
    "m",
    "trext",
    "carrier_state",
    "carrier_change_ns",
    "round_state",
    "session",
    "sel",
    "truncate_request",
    # Bit n is set if the mask of a Select with Truncate ended at an address of n modulo 16.
    # UNKNOWN until a Select is seen.
    "mask_end_residues",
    "follows_challenge",  # so a response may follow the EPC
    "plugin_code",  # of the plug-in command that opened the round, or 0
    "plugin_reply_code",  # UNKNOWN if this process does not have that plug-in
    # The last command and its reply.
    "command_kind",  # UNKNOWN before the first command, and after the carrier was off
    "command_code",
    "command_start_ns",
    "command_end_ns",
    "read_word_count",  # requested by a Read
    "reply_type",
    "reply_status",
    "reply_start_ns",
    "reply_end_ns",
    "reply_length",
    "is_reply_valid",
    "is_reply_pending",  # an in-process reply has announced another
    "tag_state",
    "tag_rn16",  # the tag's RN16 or handle
    "rn16_mask",  # the bits of `tag_rn16` that are known
    "half_password_kind",  # the CommandKind whose first half was accepted, 0 for none, or UNKNOWN
    # The current air-time interval, which is not in the totals yet.
    "interval_category",
    "interval_start_ns",
    "interval_end_ns",
    "interval_command_ns",
    "interval_reply_ns",
    # The reader's most recent waits, after no reply and after a reply.
    "silence_wait_ns",
    "reply_wait_ns",
)
PROTOCOL_STATE = np.dtype(
    [
        *((f"{name}_ns", "f8") for name in _LINK_DURATIONS),
        *((f"{name}_error_ns", "f8") for name in _LINK_DURATIONS),
        ("blf_tolerance", "f8"),
        ("expected_reply_duration_ns", "f8"),
        ("reply_snr_db", "f8"),
        ("frequency_khz", "f8"),
        *((name, "i8") for name in _INTEGER_FIELDS),
    ]
)


def create_protocol_states() -> NDArray[Any]:
    """Return one PROTOCOL_STATE per possible reader, with everything unknown."""
    states = np.zeros(MAX_READERS, PROTOCOL_STATE)
    for name in (*(f"{name}_ns" for name in _LINK_DURATIONS), "frequency_khz"):
        states[name] = np.nan
    for name in ("command_kind", "command_code", "half_password_kind", "interval_category"):
        states[name] = UNKNOWN
    states["mask_end_residues"] = UNKNOWN
    return states


def _build_optional_reply_types() -> NDArray[np.int8]:
    """Return ReplyTypes indexed by 8-bit code, or by 256 plus the low byte of a 16-bit code."""
    overrides = {
        "BlockPermalock": ReplyType.IMMEDIATE,  # when it reads the permalock bits
        "ReadBuffer": ReplyType.IMMEDIATE,
        "FileOpen": ReplyType.IMMEDIATE,
        "Challenge": ReplyType.NONE,
        "Untraceable": ReplyType.DELAYED,
    }
    reply_types = np.zeros(512, np.int8)
    for code, name in OPTIONAL_COMMAND_NAMES.items():
        index = int(code[-8:], 2) + 256 * (len(code) > 8)
        reply_types[index] = overrides.get(name, ReplyType.IN_PROCESS)
    return reply_types


_OPTIONAL_REPLY_TYPES = _build_optional_reply_types()
_EXTENDED_CODE_PREFIX = 0xE2  # the first byte of the optional commands with 16-bit codes


@inline
def get_optional_reply_type(command_code: int) -> int:
    """Return the ReplyType of the optional command with these first 16 bits, or UNKNOWN (0)."""
    first_byte = command_code >> 8
    index = 256 + (command_code & 0xFF) if first_byte == _EXTENDED_CODE_PREFIX else first_byte
    return np.int64(_OPTIONAL_REPLY_TYPES[index])  # pyright: ignore


@inline
def is_plugin_epc_reply(state: Record) -> bool:
    """Check whether the reply to the last command is an EPC in a plug-in's slot."""
    return state.plugin_reply_code == EPC_REPLY and opens_slot(state.command_kind)


@inline
def is_select_kind(kind: int) -> bool:
    """Return whether `kind` is one of Gen2's select commands, Select and Challenge."""
    return kind == CommandKind.SELECT or kind == CHALLENGE_KIND


@inline
def is_access_kind(kind: int) -> bool:
    """Return whether `kind` is an access command, including the optional ones."""
    return is_access_command(kind) or kind == OPTIONAL_KIND


@inline
def addresses_single_tag(kind: int) -> bool:
    """Return whether a command of `kind` carries an RN16 or a handle."""
    return kind == CommandKind.ACK or is_access_kind(kind)


@inline
def discard_select_history(state: Record) -> None:
    """Record that frames may be missing, any of which may have been a Select or a Query."""
    state.truncate_request, state.mask_end_residues = TruncateRequest.NONE.value, UNKNOWN


@inline
def end_round(state: Record, round_state: RoundState) -> None:
    """Record that the round has ended (`round_state` is NONE) or may have ended (UNKNOWN)."""
    state.round_state = round_state.value
    state.round_tari_ns = state.round_rtcal_ns = np.nan
    is_certain = round_state == RoundState.NONE
    state.tag_state = TagState.NONE.value if is_certain else TagState.UNKNOWN.value
    if round_state == RoundState.UNKNOWN:
        state.tpri_ns, state.m = np.nan, 0
        discard_select_history(state)
