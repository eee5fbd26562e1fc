"""A tag's reply to a single command, as the reader received it."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from ..phy.bits import bits_to_hex
from ..phy.commands import EPC_BIT_OFFSET, ParsedFrame, parse_command
from ..phy.replies import parse_reply

_parse_select = lru_cache(maxsize=16)(parse_command)


@dataclass(frozen=True)
class Reply:
    """The received reply to one command. `reply["rn16"]` returns a parsed field.

    Attributes:
        symbols: One character for each bit: 0, 1, or x where tags sent different bits.
        command: The name of the command or, in a later slot of a plug-in's frame, of the plug-in.
        start_us: Simulated start time, in microseconds.
        duration_us: Duration, in microseconds.
        rssi_dbm: Received power, or None on the ideal channel.
        phase_rad: Received phase, or None on the ideal channel.
        select_bits: The latest Select, if the round's Query lets it truncate replies, or None.
    """

    symbols: str
    command: str
    start_us: float
    duration_us: float
    rssi_dbm: float | None
    phase_rad: float | None
    select_bits: str | None = field(default=None, repr=False)

    @property
    def collided(self) -> bool:
        """True if any symbol is a bit collision."""
        return "x" in self.symbols

    @property
    def parsed(self) -> ParsedFrame:
        """The reply's name, fields and CRC status."""
        frame = _parse_symbols(self.symbols, self.command, self.select_bits)
        result = object.__new__(ParsedFrame)  # faster than a frozen dataclass's constructor
        result.__dict__.update(frame.__dict__, fields=frame.fields.copy())  # callers may modify it
        return result

    def __getitem__(self, name: str) -> Any:
        parsed_reply = _parse_symbols(self.symbols, self.command, self.select_bits)
        if name not in parsed_reply.fields:
            cause = parsed_reply.fault or f"its type is {parsed_reply.name}"
            raise KeyError(f"this reply has no {name} field: {cause}")
        return parsed_reply.fields[name]


@lru_cache(maxsize=1)  # a program reads several fields of the latest reply
def _parse_symbols(symbols: str, command: str, select_bits: str | None) -> ParsedFrame:
    if "x" in symbols:
        return ParsedFrame("Collision", {}, fault="several tags replied simultaneously")
    if not select_bits:
        return parse_reply(symbols, command)
    select = _parse_select(select_bits).fields
    frame = parse_reply(symbols, command, bool(select.get("truncate")))
    if select.get("truncate") and "truncated" in frame.fields:
        prefix_start = EPC_BIT_OFFSET - select["pointer"]
        if prefix_start >= 0:  # the mask covers the start of the EPC
            epc_bits = select["mask"][prefix_start:] + frame.fields["truncated"]
            frame.fields["epc"] = bits_to_hex(epc_bits)
    return frame
