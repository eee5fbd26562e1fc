"""Build frame sequences for the audit, timed from the standard and not by the package's code."""

import math

import numpy as np

from gen2emu.audit import audit
from gen2emu.audit.inputs.frames import create_frame_batch
from gen2emu.phy import build_command, crc_bits
from gen2emu.phy.trace_buffer import TraceEvent

RN16, HANDLE = 0xA5C3, 0x1601
SYMBOL_NAMES = ("delimiter", "tari", "rtcal", "trcal")
CSV_DIRECTIONS = {
    TraceEvent.COMMAND: "reader",
    TraceEvent.REPLY: "tag",
    TraceEvent.CARRIER_ON: "on",
    TraceEvent.CARRIER_OFF: "off",
}


def format_word(value):
    return f"{value:016b}"


def append_crc(bits):
    return bits + crc_bits(bits)


def flip_bit(bits, index):
    return bits[:index] + "10"[int(bits[index])] + bits[index + 1 :]


EPC_REPLY = append_crc(
    "".join(map(format_word, (0x3000, 0x1111, 0x2222, 0x3333, 0x4444, 0x5555, 0x6666)))
)
SUCCESS_REPLY = append_crc("0" + format_word(HANDLE))


class SequenceBuilder:
    """A chainable builder of one reader's frames. Times are in µs.

    The default link has Tpri 25, T1 238 to 262, T2 75 to 500 and T4 150. A `gap_us` of None is a
    conforming gap. `columns` are fields of the audit's FRAME record.
    """

    def __init__(self, tari_us=25, rtcal_us=75, trcal_us=200, dr=0, m=1, trext=0, reader=0):
        self.symbols_us = {"delimiter": 12.5, "tari": tari_us, "rtcal": rtcal_us, "trcal": trcal_us}
        self.dr, self.m, self.trext, self.reader = dr, m, trext, reader
        self.rows, self.now_us, self.next_gap_us = [], 0.0, 0.0

    @property
    def tpri_us(self):
        return self.symbols_us["trcal"] / (64 / 3 if self.dr else 8)

    @property
    def t1_us(self):
        return max(self.symbols_us["rtcal"], 10 * self.tpri_us)

    def _add_row(self, event, bits, gap_us, duration_us, **columns):
        start_us = self.now_us + gap_us
        self.now_us = start_us + duration_us
        row = {"start_us": start_us, "end_us": self.now_us, "event": event, "bits": bits}
        self.rows.append(row | {"reader": self.reader} | columns)
        return self

    def add_bits(self, bits, gap_us=None, stretch_us=0, has_preamble=None, **columns):
        """Add a command. A keyword in SYMBOL_NAMES overrides that symbol's length in µs."""
        if has_preamble is None:
            has_preamble = bits.startswith("1000")
        overrides_us = {name: columns.pop(name) for name in SYMBOL_NAMES if name in columns}
        symbols_us = self.symbols_us | overrides_us
        symbols_us["trcal"] *= has_preamble
        tari_us, rtcal_us, one_count = symbols_us["tari"], symbols_us["rtcal"], bits.count("1")
        duration_us = sum(symbols_us.values()) + (len(bits) - one_count) * tari_us
        duration_us += one_count * (rtcal_us - tari_us)
        gap_us = self.next_gap_us if gap_us is None else gap_us
        self.next_gap_us = max(1.25 * self.t1_us + 2, 2 * rtcal_us)
        columns |= {f"{name}_ns": 1e3 * length_us for name, length_us in symbols_us.items()}
        return self._add_row(TraceEvent.COMMAND, bits, gap_us, duration_us + stretch_us, **columns)

    def add_command(self, name, gap_us=None, **fields):
        return self.add_bits(build_command(name, **fields), gap_us)

    def add_query(self, gap_us=None, session=0, **options):
        coding = {"dr": self.dr, "m": self.m.bit_length() - 1, "trext": self.trext}
        bits = build_command("Query", q=4, session=session, **coding)
        return self.add_bits(bits, gap_us, **options)

    def add_query_rep(self, gap_us=None, **options):
        return self.add_bits("0000", gap_us, **options)

    def add_ack(self, gap_us=None, rn16=RN16, **options):
        return self.add_bits("01" + format_word(rn16), gap_us, **options)

    def add_reply(self, bits, gap_us=None, blf_ratio=1.0, has_pilot=False, **columns):
        preamble_length = (6 if self.m == 1 else 10) + 12 * (has_pilot or self.trext)
        duration_us = (preamble_length + len(bits) + 1) * self.m * self.tpri_us / blf_ratio
        self.next_gap_us = 5 * self.tpri_us
        gap_us = self.t1_us if gap_us is None else gap_us
        return self._add_row(TraceEvent.REPLY, bits, gap_us, duration_us, **columns)

    def set_carrier(self, is_on, gap_us=1000, **columns):
        self.next_gap_us = 1500
        event = TraceEvent.CARRIER_ON if is_on else TraceEvent.CARRIER_OFF
        return self._add_row(event, "", gap_us, 0, **columns)

    def request_rn16(self, rn16=RN16):
        """Add a Query and an RN16, which leave the tag in the reply state."""
        return self.add_query().add_reply(format_word(rn16))

    def read_tag(self, rn16=RN16):
        """Add the frames from Query to EPC, which leave the tag acknowledged."""
        return self.request_rn16(rn16).add_ack(rn16=rn16).add_reply(EPC_REPLY)

    def open_tag(self):
        """Add the frames from Query to handle, which leave the tag open."""
        self.read_tag().add_command("Req_RN", rn16=RN16)
        return self.add_reply(append_crc(format_word(HANDLE)))

    def request_cover_code(self):
        return self.add_command("Req_RN", rn16=HANDLE).add_reply(append_crc(format_word(0x1602)))

    def add_access(self, name, gap_us=None, handle=HANDLE):
        fields = {
            "Read": {"bank": 2, "pointer": 0, "words": 2},
            "Write": {"bank": 1, "pointer": 2, "data": 0x0436},
            "Lock": {"mask": 0x30, "action": 0x20},
        }.get(name, {"password": 0xBACC})
        return self.add_command(name, gap_us, handle=handle, **fields)

    def add_inventory(self, seed=0, slot_count=20):
        """Add a round that cycles through empty, collided and read slots."""
        rng = np.random.default_rng(seed)
        self.add_query()
        for slot_index in range(slot_count):
            self.add_query_rep()
            if slot_index % 3 == 1:
                self.add_reply("10x1x0xx01x10x0x")
            elif slot_index % 3 == 2:
                rn16 = int(rng.integers(1 << 16))
                self.add_reply(format_word(rn16)).add_ack(rn16=rn16).add_reply(EPC_REPLY)
        return self

    def build_batches(self, **options):
        """Return the frames as an audit source. `options` go to `create_frame_batch`."""

        def get_column(key):
            default = 0 if key.startswith("is_") else math.nan
            return np.array([row.get(key, default) for row in self.rows])

        keys = {key for row in self.rows for key in row} - {"start_us", "end_us", "event", "bits"}
        columns = {key: get_column(key) for key in keys} | options
        times_ns = 1e3 * get_column("start_us"), 1e3 * get_column("end_us")
        bit_strings = [row["bits"] for row in self.rows]
        return [create_frame_batch(*times_ns, get_column("event"), bit_strings, **columns)]

    def find_violated_rules(self, **options):
        """Audit the frames, and return the rule name of each violation."""
        return [violation.rule for violation in audit(self.build_batches(**options)).violations]

    def save_csv(self, path, symbol_names=(), sample_period_us=0.001):
        """Save the frames as a logic analyser's export, and return `path`."""

        def format_time(time_us):
            if math.isnan(time_us):
                return ""
            return f"{round(time_us / sample_period_us) * sample_period_us:.4f}"

        headers = ["start_us,end_us,direction,bits", *(f"{name}_us" for name in symbol_names)]
        lines = [",".join(headers)]
        for row in self.rows:
            cells = [format_time(row["start_us"]), format_time(row["end_us"])]
            cells += [CSV_DIRECTIONS[row["event"]], row["bits"]]
            cells += [format_time(row.get(f"{name}_ns", math.nan) / 1e3) for name in symbol_names]
            lines.append(",".join(cells))
        path.write_text("\n".join(lines) + "\n")
        return path
