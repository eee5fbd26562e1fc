"""The rules' names, clauses of Gen2 v2.0.1, units and required input, and the fault messages."""

from enum import IntEnum, auto
from typing import NamedTuple


class Rule(IntEnum):
    # Times, which kernels measure in nanoseconds.
    DELIMITER = 0
    TARI = auto()
    RTCAL = auto()
    TRCAL = auto()
    FIXED_RATE = auto()
    RTCAL_CHANGE = auto()
    DURATION = auto()
    PULSE_WIDTH = auto()
    RISE_TIME = auto()
    FALL_TIME = auto()
    T1 = auto()
    T2 = auto()
    T3 = auto()
    T4 = auto()
    T5 = auto()
    T6 = auto()
    T7 = auto()
    CW_HOLD = auto()
    OVERLAP = auto()
    SETTLING = auto()
    OFF_TIME = auto()
    # Other quantities.
    BLF = auto()
    BLF_VARIATION = auto()
    DEPTH = auto()
    # Pass/fail rules, which have no measured value.
    PREAMBLE = auto()
    FORMAT = auto()
    CRC = auto()
    RN16 = auto()
    HANDLE = auto()
    SEQUENCE = auto()
    TRUNCATION = auto()


LAST_TIME_RULE = Rule.OFF_TIME
# These measure the shape of one pulse, which a receiver's filter changes.
PULSE_SHAPE_RULES = (Rule.DELIMITER, Rule.PULSE_WIDTH, Rule.RISE_TIME, Rule.FALL_TIME, Rule.DEPTH)


class RuleDefinition(NamedTuple):
    name: str
    clause: str
    unit: str | None
    meaning: str
    required_input: str  # reported when the rule could not be checked


_NEEDS_SYMBOL = "its length, measured or solved from several kinds of command"
_NEEDS_WAVEFORM = "a recording of the waveform"
_AFTER_QUERY = "after a Query whose TRcal is known"

RULE_DEFINITIONS = {
    Rule.DELIMITER: RuleDefinition("delimiter", "6.3.1.2.8", "µs", "12.5 µs ±5%", _NEEDS_SYMBOL),
    Rule.TARI: RuleDefinition("Tari", "6.3.1.2.4", "µs", "6.25 to 25 µs", _NEEDS_SYMBOL),
    Rule.RTCAL: RuleDefinition("RTcal", "6.3.1.2.8", "µs", "2.5 to 3 Tari", _NEEDS_SYMBOL),
    Rule.TRCAL: RuleDefinition(
        "TRcal", "6.3.1.2.8", "µs", "1.1 to 3 RTcal, and in its DR's range", "a Query's TRcal"
    ),
    Rule.FIXED_RATE: RuleDefinition(
        "fixed rate",
        "6.3.1.2.3",
        "µs",
        "Tari and RTcal stay as in the round's Query",
        "the symbols of a Query and of a later command",
    ),
    Rule.RTCAL_CHANGE: RuleDefinition(
        "RTcal change", "6.3.1.2.8", "µs", "8 RTcal of CW precede it", "a change of RTcal"
    ),
    Rule.DURATION: RuleDefinition(
        "duration", "6.3.1.2.3", "µs", "a command lasts as long as its symbols", "their lengths"
    ),
    Rule.PULSE_WIDTH: RuleDefinition(
        "pulse width", "6.3.1.2.5", "µs", "max(0.265 Tari, 2 µs) to 0.525 Tari", _NEEDS_WAVEFORM
    ),
    Rule.RISE_TIME: RuleDefinition(
        "rise time", "6.3.1.2.5", "µs", "at most 0.33 Tari", _NEEDS_WAVEFORM
    ),
    Rule.FALL_TIME: RuleDefinition(
        "fall time", "6.3.1.2.5", "µs", "at most 0.33 Tari", _NEEDS_WAVEFORM
    ),
    Rule.T1: RuleDefinition(
        "T1", "6.3.1.6", "µs", "command to immediate reply", f"a reply {_AFTER_QUERY}"
    ),
    Rule.T2: RuleDefinition(
        "T2", "6.3.1.6", "µs", "reply to next command", f"a reply {_AFTER_QUERY}"
    ),
    Rule.T3: RuleDefinition(
        "T3",
        "6.3.1.6",
        "µs",
        "the reader waits for T1 to expire",
        f"a command without a reply, {_AFTER_QUERY}",
    ),
    Rule.T4: RuleDefinition("T4", "6.3.1.6", "µs", "command to command", "two commands, and RTcal"),
    Rule.T5: RuleDefinition(
        "T5", "6.3.1.6.2", "µs", "command to delayed reply", f"a delayed reply {_AFTER_QUERY}"
    ),
    Rule.T6: RuleDefinition(
        "T6",
        "6.3.1.6.3",
        "µs",
        "command to in-process reply",
        f"an in-process reply {_AFTER_QUERY}",
    ),
    Rule.T7: RuleDefinition(
        "T7", "6.3.1.6.3", "µs", "between in-process replies", "two in-process replies in a row"
    ),
    Rule.CW_HOLD: RuleDefinition(
        "CW hold",
        "6.3.1.6.2",
        "µs",
        "the reader waits 20 ms for a delayed reply",
        "a missing delayed reply",
    ),
    Rule.OVERLAP: RuleDefinition(
        "overlap",
        "6.3.1.6",
        "µs",
        "no command for a tag is sent during its reply",
        "a reply, then a command for that tag",
    ),
    Rule.SETTLING: RuleDefinition(
        "settling", "6.3.1.2.6", "µs", "carrier on to first command", "a carrier-on event"
    ),
    Rule.OFF_TIME: RuleDefinition(
        "off time",
        "6.3.1.2.7",
        "µs",
        "the carrier stays off for 1 ms",
        "the carrier going off and on again, on a known channel",
    ),
    Rule.BLF: RuleDefinition(
        "BLF", "6.3.1.3.3", "kHz", "DR/TRcal within its tolerance", f"a reply {_AFTER_QUERY}"
    ),
    Rule.BLF_VARIATION: RuleDefinition(
        "BLF variation",
        "6.3.1.3.3",
        "%",
        "at most 2.5% within a reply",
        f"a strong reply in {_NEEDS_WAVEFORM}",
    ),
    Rule.DEPTH: RuleDefinition(
        "modulation depth",
        "6.3.1.2.5",
        "%",
        "at least 80%",
        f"{_NEEDS_WAVEFORM}, with its zero level",
    ),
    Rule.PREAMBLE: RuleDefinition(
        "preamble", "6.3.1.2.8", None, "only Query has a TRcal", "each command's own symbols"
    ),
    Rule.FORMAT: RuleDefinition(
        "format", "6.3.2.12", None, "a frame has a valid length and fields", "a known frame"
    ),
    Rule.CRC: RuleDefinition(
        "CRC", "6.3.1.5", None, "CRC-5 and CRC-16 are valid", "a frame with a CRC"
    ),
    Rule.RN16: RuleDefinition(
        "RN16", "6.3.2.12.2.4", None, "ACK and Req_RN echo the RN16", "an RN16 and its ACK"
    ),
    Rule.HANDLE: RuleDefinition(
        "handle", "6.3.2.11", None, "access uses the tag's handle", "a handle and its use"
    ),
    Rule.SEQUENCE: RuleDefinition(
        "sequence", "6.3.2.6", None, "a frame is valid in the tags' state", "the start of a round"
    ),
    Rule.TRUNCATION: RuleDefinition(
        "truncation",
        "6.3.2.12.1.1",
        None,
        "Truncate and truncated replies are used as specified",
        "a Select with Truncate, or a truncated reply",
    ),
}


class Fault(IntEnum):
    """The cause of a pass/fail rule's violation."""

    NONE = 0
    NO_PREAMBLE = auto()
    UNEXPECTED_PREAMBLE = auto()
    LENGTH = auto()
    UPDN = auto()
    CRC = auto()
    RN16 = auto()
    HANDLE = auto()
    NO_CARRIER = auto()
    NO_ROUND = auto()
    SESSION = auto()
    NO_RN16 = auto()
    NOT_ACKNOWLEDGED = auto()
    NO_HANDLE = auto()
    NO_COVER_CODE = auto()
    HALF_PASSWORD = auto()
    UNSOLICITED_REPLY = auto()
    TARGET = auto()
    FILE_TYPE_POINTER = auto()
    FILE_TYPE_LENGTH = auto()
    KILL_RFU = auto()
    WORD_COUNT = auto()
    XPC_LENGTH = auto()
    ERROR_CODE = auto()
    TRUNCATE_TARGET = auto()
    TRUNCATE_BANK = auto()
    TRUNCATE_MASK_END = auto()
    TRUNCATE_NOT_LAST = auto()
    TRUNCATED_WITH_SEL_ALL = auto()
    TRUNCATION_NOT_REQUESTED = auto()
    TRUNCATED_LENGTH = auto()


# Each message follows the frame's name, and cites a clause if the rule's own is less specific.
FAULT_MESSAGES = {
    Fault.NO_PREAMBLE: "begins with a frame-sync, but needs a preamble with TRcal",
    Fault.UNEXPECTED_PREAMBLE: "begins with a preamble, but needs a frame-sync",
    Fault.LENGTH: "cannot have {actual} bits here",
    Fault.UPDN: "has UpDn {actual:03b}, not 110, 000 or 011 (§6.3.2.12.2.2)",
    Fault.CRC: "ends in CRC {actual:X}h, but its bits give {expected:X}h",
    Fault.RN16: "carries {actual:04X}h, but the tag's RN16 was {expected:04X}h",
    Fault.HANDLE: "carries {actual:04X}h, but the tag's handle is {expected:04X}h",
    Fault.NO_CARRIER: "is sent while the carrier is off",
    Fault.NO_ROUND: "is sent when no Query has opened a round",
    Fault.SESSION: "names session S{actual}, but the round's is S{expected}",
    Fault.NO_RN16: "is sent when no tag has sent an RN16",
    Fault.NOT_ACKNOWLEDGED: "is sent when no tag is acknowledged",
    Fault.NO_HANDLE: "is sent when no tag has sent a handle",
    Fault.NO_COVER_CODE: "does not directly follow a Req_RN, which its cover code needs",
    Fault.HALF_PASSWORD: "is sent between the two halves of a password",
    Fault.UNSOLICITED_REPLY: "follows no command that requests a reply",
    Fault.TARGET: "has the reserved Target {actual:03b} (§6.3.2.12.1.1)",
    Fault.FILE_TYPE_POINTER: "has MemBank 00 with Pointer {actual}, not 0 (§6.3.2.12.1.1)",
    Fault.FILE_TYPE_LENGTH: "has MemBank 00 with Length {actual}, not 8 (§6.3.2.12.1.1)",
    Fault.KILL_RFU: "has RFU bits {actual:03b}, not 000 (§6.3.2.12.3.4)",
    Fault.WORD_COUNT: "has WordCount 0 (§6.3.2.12.3.7, §6.3.2.12.3.8)",
    Fault.XPC_LENGTH: "indicates two XPC words, but its PC word's length is 1 (§6.3.2.1.2.2)",
    Fault.ERROR_CODE: "has the undefined error code {actual:02X}h (annex I)",
    Fault.TRUNCATE_TARGET: "asserts Truncate with Target {actual:03b}, not 100 (SL)",
    Fault.TRUNCATE_BANK: "asserts Truncate with MemBank {actual:02b}, not 01 (EPC)",
    Fault.TRUNCATE_MASK_END: (
        "asserts Truncate, but its mask ends at bit {actual:X}h, outside the EPC (20h to 20Fh)"
    ),
    Fault.TRUNCATE_NOT_LAST: "follows Selects that assert Truncate, but not in the last Select",
    Fault.TRUNCATED_WITH_SEL_ALL: "is truncated, but the Query's Sel is {actual:02b} (All)",
    Fault.TRUNCATION_NOT_REQUESTED: "is truncated, but no Select asserted Truncate",
    Fault.TRUNCATED_LENGTH: "has {actual} bits after the mask, which do not end on a word boundary",
}
