"""Send random commands at random times to the emulated tags and to reference tags, and compare."""

from itertools import zip_longest

from hypothesis import settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from in_process_readers import connect_reader
from reference_tag import ACTIVE_STATES, RandomDraws, ReferenceTag

from gen2emu.phy.bits import hex_to_bits
from gen2emu.tags import Chip, Population
from gen2emu.tags.state import ReplyType, TagState

CHIP = Chip(epc_words=3, user_words=2, s1_persistence_s=0.5, persistence_s=2)
EPCS = ["30001111", "30001111", "30002222ABCD", "E200"]
SESSIONS = st.sampled_from([0, 0, 1, 2])
TRUE_BIASED_BOOLEANS = st.sampled_from([True] * 7 + [False])
# The default wait, then either side of the T2 limit, then either side of the S1 persistence.
WAITS_US = st.sampled_from([None] * 12 + [77.0, 79.0, 3e5, 6e5])
WORDS = st.sampled_from([0, 0x0800, 0x1000, 0x1C00, 0xF800, 0xABCD])
BANKS, POINTERS = st.integers(0, 3), st.sampled_from([0, 0, 1, 1, 2, 3, 4, 200])


class ReferenceComparison(RuleBasedStateMachine):
    @initialize(seed=st.integers(0, 99), tag_count=st.integers(1, 4), has_passwords=st.booleans())
    def create_tags(self, seed, tag_count, has_passwords):
        kill_password, access_password = (
            ("DEADC0DE", "ACCEC0DE") if has_passwords else ["0" * 8] * 2
        )
        self.population = Population(seed=seed, chip=CHIP)
        self.population.add(
            EPCS[:tag_count], kill_password=kill_password, access_password=access_password
        )
        self.reader = connect_reader(self.population, "fm0-256")
        self.models, self.session, self.now_us = [], 0, 0
        for index, epc in enumerate(EPCS[:tag_count]):
            banks_hex = [
                kill_password + access_password,
                f"0000{len(epc) // 4 << 11:04X}{epc:0<12}",
                self.population.inspect(index).tid,
                "0" * 8,
            ]
            model = ReferenceTag(dict(enumerate(map(hex_to_bits, banks_hex))), 5e5, 2e6, 78.125)
            model.update_crc_and_umi()
            self.models.append(model)

    def send_and_compare(self, name, wait_us=None, is_valid=True, is_corrupted=False, **fields):
        bits = self.reader.build_command(name, **fields)
        if is_corrupted:  # invert the last CRC bit or, if there is no CRC, change the length
            bits = bits[:-1] + "10"[int(bits[-1])] if len(bits) > 20 else bits + "0"
            is_valid = False
        self.now_us = self.reader.now_us
        if wait_us is not None:
            self.now_us = (self.reader.state["last_frame_end_ns"] + round(wait_us * 1e3)) / 1e3
        reply = self.reader.send_bits(bits, wait_us=wait_us)
        model_replies = []
        for model, tag in zip(self.models, self.population.arrays.tags, strict=False):
            sent_rn16 = tag["state"] == TagState.REPLY and tag["reply_type"] == ReplyType.RN16
            draws = RandomDraws(reply is not None and sent_rn16, int(tag["rn16"]))
            command_name = name if is_valid else None
            if reply_bits := model.handle_command(command_name, fields, self.now_us, draws):
                model.reply_end_us = tag["reply_end_ns"] / 1e3
                model_replies.append(reply_bits)
        bit_sets = [set(column) - {None} for column in zip_longest(*model_replies)]
        expected_symbols = "".join("x" if len(values) > 1 else values.pop() for values in bit_sets)
        assert (reply.symbols if reply else "") == expected_symbols

    @property
    def target_model(self):
        """The reference tag in the latest of the active states."""
        ranks = {state: rank for rank, state in enumerate(ACTIVE_STATES)}
        return max(self.models, key=lambda model: ranks.get(model.state, -1))

    def get_rn16_or_handle(self, is_correct=True):
        model = self.target_model
        value = model.handle if model.state in ("open", "secured") else model.rn16
        return value ^ (not is_correct)

    @rule(
        sel=st.sampled_from([0, 0, 1, 2, 3]),
        session=SESSIONS,
        target_flag=st.integers(0, 1),
        q=st.integers(0, 2),
        wait_us=WAITS_US,
        is_intact=TRUE_BIASED_BOOLEANS,
    )
    def send_query(self, sel, session, target_flag, q, wait_us, is_intact):
        self.session = session if is_intact else self.session
        fields = {"sel": sel, "session": session, "target": target_flag, "q": q}
        self.send_and_compare("Query", wait_us, is_corrupted=not is_intact, **fields)

    @rule(is_same_session=TRUE_BIASED_BOOLEANS, wait_us=WAITS_US)
    def send_query_rep(self, is_same_session, wait_us):
        self.send_and_compare("QueryRep", wait_us, session=self.session ^ (not is_same_session))

    @rule(
        is_same_session=TRUE_BIASED_BOOLEANS, updn=st.sampled_from([6, 0, 3, 7]), wait_us=WAITS_US
    )
    def send_query_adjust(self, is_same_session, updn, wait_us):
        session = self.session ^ (not is_same_session)
        self.send_and_compare("QueryAdjust", wait_us, updn != 7, session=session, updn=updn)

    @rule(
        flag=st.integers(0, 5),
        action=st.integers(0, 7),
        bank=BANKS,
        pointer=st.sampled_from([0, 16, 32, 48, 79, 80, 95, 300]),
        mask=st.sampled_from(["", "0", "0011", "00110000", "0001000100010001"]),
        truncate=st.booleans(),
    )
    def send_select(self, flag, **fields):
        bank = fields["bank"]
        is_ignored = flag > 4 or (fields["truncate"] and (flag, bank) != (4, 1))
        is_ignored |= bank == 0 and (fields["pointer"], len(fields["mask"])) != (0, 8)
        self.send_and_compare("Select", is_valid=not is_ignored, target=flag, **fields)

    @rule(mask=st.sampled_from(["0011", "0011000000000000"]), session=SESSIONS)
    def read_truncated_epc(self, mask, session):
        self.send_select(flag=4, action=0, bank=1, pointer=32, mask=mask, truncate=True)
        self.send_query(3, session, self.models[0].flags[session], 0, None, True)
        self.send_rn16_command("ACK", True, None)

    @rule(
        name=st.sampled_from(["ACK", "Req_RN"]), is_correct=TRUE_BIASED_BOOLEANS, wait_us=WAITS_US
    )
    def send_rn16_command(self, name, is_correct, wait_us):
        self.send_and_compare(name, wait_us, rn16=self.get_rn16_or_handle(is_correct))

    @rule(session=SESSIONS)
    def request_handle(self, session):
        self.send_query(0, session, self.models[0].flags[session], 0, None, True)
        self.send_rn16_command("ACK", True, None)
        self.send_rn16_command("Req_RN", True, None)

    @rule()
    def send_nak(self):
        self.send_and_compare("NAK")

    @rule(
        name=st.sampled_from(["Read", "BlockErase"]),
        bank=BANKS,
        pointer=POINTERS,
        words=st.integers(0, 3),
        is_correct=TRUE_BIASED_BOOLEANS,
        is_intact=TRUE_BIASED_BOOLEANS,
    )
    def send_read_or_erase(self, name, is_correct, is_intact, **fields):
        is_valid, handle = (
            name == "Read" or fields["words"] > 0,
            self.get_rn16_or_handle(is_correct),
        )
        self.send_and_compare(name, None, is_valid, not is_intact, handle=handle, **fields)

    @rule(bank=BANKS, pointer=POINTERS, data=WORDS, has_cover_code=TRUE_BIASED_BOOLEANS)
    def send_write(self, data, has_cover_code, **fields):
        if has_cover_code:
            self.send_rn16_command("Req_RN", True, None)
        data ^= self.target_model.rn16
        self.send_and_compare("Write", data=data, handle=self.get_rn16_or_handle(), **fields)

    @rule(bank=BANKS, pointer=POINTERS, data=st.lists(WORDS, max_size=3))
    def send_block_write(self, **fields):
        is_valid, handle = bool(fields["data"]), self.get_rn16_or_handle()
        self.send_and_compare("BlockWrite", is_valid=is_valid, handle=handle, **fields)

    @rule(mask=st.integers(0, 1023), action=st.integers(0, 1023))
    def send_lock(self, mask, action):
        mask = mask & ~0b1100 | action & 4  # the permalocked TID would reject almost every Lock
        self.send_and_compare("Lock", mask=mask, action=action, handle=self.get_rn16_or_handle())

    @rule(
        name=st.sampled_from(["Access", "Access", "Kill"]),
        is_correct=TRUE_BIASED_BOOLEANS,
        is_complete=TRUE_BIASED_BOOLEANS,
    )
    def send_password(self, name, is_correct, is_complete):
        bit_offset = 32 if name == "Access" else 0
        password = int(self.target_model.banks[0][bit_offset:][:32], 2) ^ (not is_correct)
        for password_word in [password >> 16, password & 0xFFFF][: 1 + is_complete]:
            self.send_rn16_command("Req_RN", True, None)
            coded_word = password_word ^ self.target_model.rn16
            self.send_and_compare(name, password=coded_word, handle=self.get_rn16_or_handle())

    @rule(off_us=st.sampled_from([1e3, 1e6, 2.1e6]), sends_query=st.booleans())
    def cycle_power(self, off_us, sends_query):
        for is_on in (False, True):
            self.now_us = self.reader.now_us
            for model in self.models:
                model.set_power(is_on, self.now_us)
            if is_on:
                self.reader.carrier_on()
            else:
                self.reader.carrier_off(off_us)
            if sends_query:
                self.send_query(0, 2, 0, 0, off_us, True)

    @invariant()
    def assert_tags_match_models(self):
        for index, model in enumerate(self.models):
            tag = self.population.inspect(index)
            flags = [*("AB".index(flag) for flag in tag.sessions), int(tag.selected)]
            if model.has_s1_expired(self.now_us):  # the emulator expires S1 lazily
                flags[1] = model.flags[1]
            assert (tag.state, flags) == (model.state, model.flags)
            memory = [hex_to_bits(bank_hex) for bank_hex in (tag.reserved, tag.epc, tag.user)]
            assert memory == [model.banks[0], model.banks[1][32 : model.epc_end], model.banks[3]]


TestReferenceComparison = ReferenceComparison.TestCase
TestReferenceComparison.settings = settings(max_examples=150, stateful_step_count=40)
