"""A reference model of one Gen2 tag, written directly from the standard on bit strings.

It shares no code with `gen2emu.tags`. It receives the emulator's random values as `RandomDraws`,
and asserts that a conforming tag could have drawn them.
"""

from dataclasses import dataclass, field

ACTIVE_STATES = ("reply", "acknowledged", "open", "secured")
LOCK_AREAS = ("kill", "access", 1, 2, 3)
# By Select action, for a matching and a non-matching tag: + assert, - deassert, ~ negate, . none.
SELECT_ACTIONS = ["+-", "+.", ".-", "~.", "-+", "-.", ".+", ".~"]


def compute_crc16(bits):
    register = [1] * 16
    for bit in bits:
        feedback = register.pop(0) ^ int(bit)
        register.append(feedback)
        register[3] ^= feedback
        register[10] ^= feedback
    return "".join(str(1 - bit) for bit in register)


def format_word(value):
    return f"{value:016b}"


def append_crc(bits):
    return bits + compute_crc16(bits)


@dataclass
class RandomDraws:
    is_in_slot: bool
    rn16: int


@dataclass
class ReferenceTag:
    banks: dict
    s1_persistence_us: float
    persistence_us: float
    t2_limit_us: float
    state: str = "ready"
    flags: list = field(default_factory=lambda: [0] * 5)  # 1 is B, or SL asserted
    locks: dict = field(default_factory=lambda: dict.fromkeys(LOCK_AREAS, "00") | {2: "11"})
    is_powered: bool = True
    power_loss_us: float = 0
    s1_set_us: float = 0
    reply_end_us: float = 0
    session: int = 0
    q: int = 0
    possible_counters: range = range(0)  # the values that its slot counter may hold
    rn16: int = 0
    handle: int = 0
    pending_password: tuple | None = None
    has_cover_code: bool = False
    truncation_offset: int | None = None
    allows_truncation: bool = False

    def set_power(self, is_on, now_us):
        if self.is_powered and not is_on:
            self.power_loss_us, self.flags[0] = now_us, 0
            self.truncation_offset = self.pending_password = None
            self.state = "killed" if self.state == "killed" else "ready"
        if is_on and not self.is_powered and now_us - self.power_loss_us > self.persistence_us:
            self.flags[2:] = [0, 0, 0]
        self.is_powered = is_on

    def has_s1_expired(self, now_us):
        return now_us - self.s1_set_us > self.s1_persistence_us

    def set_flag(self, flag_index, value, now_us):
        self.flags[flag_index] = value
        if flag_index == 1:
            self.s1_set_us = now_us

    def apply_t2_timeout(self, now_us):
        if self.state in ACTIVE_STATES[:2] and now_us > self.reply_end_us + self.t2_limit_us:
            self.state = "arbitrate"

    def handle_command(self, name, fields, now_us, draws):
        """Return the reply's bits, or None. `name` is None for an invalid command."""
        self.apply_t2_timeout(now_us)
        is_busy = self.state in ACTIVE_STATES and now_us < self.reply_end_us
        if not self.is_powered or self.state == "killed" or is_busy or name is None:
            return None
        self.now_us, self.draws = now_us, draws
        has_cover_code, self.has_cover_code = self.has_cover_code, False
        is_open = self.state in ("open", "secured")
        received_handle = fields.get("handle", fields.get("rn16"))
        if is_open and name != "ACK" and received_handle not in (None, self.handle):
            return None
        if self.pending_password and name not in (self.pending_password[0], "Req_RN", "Query"):
            self.state, self.pending_password = "arbitrate", None
            return None
        if name in ("Query", "QueryRep", "QueryAdjust", "Select", "ACK", "Req_RN"):
            return getattr(self, f"handle_{name.lower()}")(**fields)
        if is_open and name != "NAK":
            is_ignored = name == "Write" and not has_cover_code
            return None if is_ignored else self.handle_access(name, **fields)
        return self.return_to_arbitrate()

    def return_to_arbitrate(self):
        if self.state in ACTIVE_STATES:
            self.state = "arbitrate"

    def finish_round(self):
        self.set_flag(self.session, 1 - self.flags[self.session], self.now_us)
        self.state = "ready"

    def check_slot(self):
        """Reply if the emulated tag did, after asserting that the slot counter allows it."""
        if not self.draws.is_in_slot:
            self.possible_counters = range(
                max(self.possible_counters.start, 1), self.possible_counters.stop
            )
            assert self.possible_counters, "the tag did not reply in any slot of its frame"
            self.state = "arbitrate"
            return None
        assert 0 in self.possible_counters, "the tag replied with a nonzero slot counter"
        self.possible_counters, self.state, self.rn16 = range(1), "reply", self.draws.rn16
        return format_word(self.rn16)

    def handle_query(self, sel, session, target, q):
        self.pending_password = None
        if self.state in ACTIVE_STATES[1:] and session == self.session:
            self.finish_round()
        if self.has_s1_expired(self.now_us):
            self.flags[1] = 0
        self.state, self.session, self.q, self.allows_truncation = "ready", session, q, sel >= 2
        if self.flags[session] == target and (sel < 2 or self.flags[4] == sel - 2):
            self.possible_counters = range(2**q)
            return self.check_slot()
        return None

    def handle_queryrep(self, session):
        if self.state == "ready" or session != self.session:
            return None
        if self.state == "arbitrate":
            start = (self.possible_counters.start - 1) % 0x8000
            self.possible_counters = range(start, start + len(self.possible_counters))
            return self.check_slot()
        return self.return_to_arbitrate() if self.state == "reply" else self.finish_round()

    def handle_queryadjust(self, session, updn):
        if self.state == "ready" or session != self.session:
            return None
        if self.state in ACTIVE_STATES[1:]:
            return self.finish_round()
        self.q = min(15, max(0, self.q + {0b110: 1, 0b000: 0, 0b011: -1}[updn]))
        self.possible_counters = range(2**self.q)
        return self.check_slot()

    @property
    def epc_end(self):
        return 32 + 16 * int(self.banks[1][16:21], 2)

    def handle_select(self, target, action, bank, pointer, mask, truncate):
        memory, end = self.banks[bank], pointer + len(mask)
        is_match = bank != 0 and pointer < len(memory) and memory[pointer:end] == mask
        if truncate:
            is_match &= 32 <= max(pointer, end - 1) < self.epc_end
        self.truncation_offset = end if truncate and is_match else None
        if self.has_s1_expired(self.now_us):
            self.flags[1] = 0
        asserted_value = int(target == 4)
        values_by_symbol = {
            "+": asserted_value,
            "-": 1 - asserted_value,
            "~": 1 - self.flags[target],
        }
        if (symbol := SELECT_ACTIONS[action][not is_match]) != ".":
            self.set_flag(target, values_by_symbol[symbol], self.now_us)
        self.state = "ready"

    def handle_ack(self, rn16):
        is_open = self.state in ("open", "secured")
        if self.state not in ACTIVE_STATES or rn16 != (self.handle if is_open else self.rn16):
            return self.return_to_arbitrate()
        self.state = self.state if is_open else "acknowledged"
        if self.allows_truncation and self.truncation_offset is not None:
            return append_crc("00000" + self.banks[1][self.truncation_offset : self.epc_end])
        return append_crc(self.banks[1][16 : self.epc_end])

    def handle_req_rn(self, rn16):
        if self.state not in ACTIVE_STATES[1:]:
            return self.return_to_arbitrate()
        if self.state == "acknowledged":
            if rn16 != self.rn16:
                return None
            self.handle = self.draws.rn16
            self.state = "open" if "1" in self.banks[0][32:] else "secured"
        self.rn16, self.has_cover_code = self.draws.rn16, True
        return append_crc(format_word(self.rn16))

    def encode_success(self, data=""):
        return append_crc("0" + data + format_word(self.handle))

    def encode_error(self, code):
        return append_crc(f"1{code:08b}" + format_word(self.handle))

    def is_locked(self, bank, word_addresses):
        areas = [LOCK_AREAS[address // 2] for address in word_addresses] if bank == 0 else [bank]
        blocking_locks = ("11",) if self.state == "secured" else ("10", "11")
        return any(self.locks[area] in blocking_locks for area in areas)

    def handle_access(self, name, handle, **fields):
        if name == "Read":
            return self.handle_read(**fields)
        if name == "Lock":
            return self.handle_lock(**fields) if self.state == "secured" else None
        if name in ("Access", "Kill"):
            return self.handle_password_half(name, fields["password"] ^ self.rn16)
        data = [0] * fields["words"] if name == "BlockErase" else fields["data"]
        data = [data ^ self.rn16] if name == "Write" else data
        return self.write_words(fields["bank"], fields["pointer"], data)

    def handle_read(self, bank, pointer, words):
        memory, start = self.banks[bank], 16 * pointer
        end = self.epc_end if bank == 1 and start < self.epc_end else len(memory)
        end = start + 16 * words if words else end
        if not start < end <= len(memory):
            return self.encode_error(3)
        if bank == 0 and self.is_locked(bank, range(pointer, end // 16)):
            return self.encode_error(4)
        return self.encode_success(memory[start:end])

    def write_words(self, bank, pointer, data):
        memory, start, end = self.banks[bank], 16 * pointer, 16 * (pointer + len(data))
        if end > len(memory):
            return self.encode_error(3)
        if (bank, pointer) == (1, 0) or self.is_locked(bank, range(pointer, end // 16)):
            return self.encode_error(4)
        memory = memory[:start] + "".join(map(format_word, data)) + memory[end:]
        if bank == 1 and 32 + 16 * int(memory[16:21], 2) > len(memory):
            return self.encode_error(3)
        self.banks[bank] = memory
        self.update_crc_and_umi()
        return self.encode_success()

    def update_crc_and_umi(self):
        epc_bank, umi = self.banks[1], str(int("1" in self.banks[3][3:8]))
        stored_crc = compute_crc16(epc_bank[16:21] + "00" + epc_bank[23 : self.epc_end])
        self.banks[1] = stored_crc + epc_bank[16:21] + umi + "0" + epc_bank[23:]

    def handle_lock(self, mask, action):
        locks, mask_bits, action_bits = {}, f"{mask:010b}", f"{action:010b}"
        for area_index, area in enumerate(LOCK_AREAS):
            area_bits = slice(2 * area_index, 2 * area_index + 2)
            columns = zip(
                mask_bits[area_bits], action_bits[area_bits], self.locks[area], strict=True
            )
            locks[area] = "".join(
                new_bit if mask_bit == "1" else old_bit for mask_bit, new_bit, old_bit in columns
            )
            if self.locks[area][1] == "1" and locks[area] != self.locks[area]:
                return self.encode_error(4)
        self.locks = locks
        return self.encode_success()

    def handle_password_half(self, name, password_word):
        if not self.pending_password:
            self.pending_password = (name, password_word)
            return append_crc(format_word(self.handle))
        password, self.pending_password = (
            format_word(self.pending_password[1]) + format_word(password_word),
            None,
        )
        stored_password = self.banks[0][:32] if name == "Kill" else self.banks[0][32:]
        if name == "Kill" and "1" not in stored_password:
            return self.encode_error(0)
        if password != stored_password:
            return self.return_to_arbitrate()
        self.state = "killed" if name == "Kill" else "secured"
        return self.encode_success() if name == "Kill" else append_crc(format_word(self.handle))
