"""Arbitrary bits and access commands crash neither the tags nor the frame parsers."""

from frame_strategies import BANKS, BIT_STRINGS, COMMAND_CODES
from hypothesis import given, strategies as st
from in_process_readers import acquire_handle, connect_reader

from gen2emu.phy.commands import COMMANDS, parse_command
from gen2emu.phy.crc import crc_bits
from gen2emu.phy.replies import parse_reply
from gen2emu.tags import Chip, Population

COMMAND_NAMES = [declaration.name for declaration in COMMANDS.values()]
POINTERS = st.sampled_from([0, 1, 2, 7, 31, 32, 127, 128, 255, 2**16, 2**31, 2**32, 2**35 - 1])
WORD_COUNTS = st.sampled_from([0, 1, 2, 9, 255])
WORDS = st.sampled_from([0, 1, 0x07FF, 0xF800, 0xFFFF])
ACCESS_FIELDS = {
    "Read": {"bank": BANKS, "pointer": POINTERS, "words": WORD_COUNTS},
    "BlockErase": {"bank": BANKS, "pointer": POINTERS, "words": WORD_COUNTS},
    "Write": {"bank": BANKS, "pointer": POINTERS, "data": WORDS},
    "BlockWrite": {"bank": BANKS, "pointer": POINTERS, "data": st.lists(WORDS, max_size=40)},
    "Lock": {"mask": st.integers(0, 1023), "action": st.integers(0, 1023)},
}
ACCESS_COMMANDS = st.one_of(
    st.tuples(st.just(name), st.fixed_dictionaries(fields))
    for name, fields in ACCESS_FIELDS.items()
)
SELECT_FIELDS = st.fixed_dictionaries(
    {"bank": BANKS, "pointer": POINTERS, "mask": BIT_STRINGS, "truncate": st.booleans()}
)


@given(
    st.sampled_from(["", *COMMAND_CODES]),
    BIT_STRINGS,
    st.booleans(),
    st.sampled_from(COMMAND_NAMES),
)
def test_parsers_return_named_frame_for_arbitrary_bits(code, body, has_crc, command_name):
    bits = code + body + (crc_bits(code + body) if has_crc else "")
    for frame in (parse_command(bits), parse_reply(bits, command_name)):
        assert frame.name and (frame.fault is None or isinstance(frame.fault, str))


@given(st.sampled_from([0, 2, 255]), st.lists(ACCESS_COMMANDS, max_size=6), SELECT_FIELDS)
def test_arbitrary_access_leaves_adjacent_tags_unchanged(user_words, commands, select_fields):
    population = Population(["1111", "2222", "3333"], chip=Chip(user_words=user_words))
    reader = connect_reader(population, "fm0-256")
    initial_memory = population.arrays.memory.copy()
    reader.send("Select", target=4, bank=1, pointer=32, mask=f"{0x2222:016b}")
    handle = acquire_handle(reader, sel=3)
    for name, fields in commands:
        reader.send("Req_RN", rn16=handle)
        reply = reader.send(name, handle=handle, **fields)
        assert reply is None or reply.parsed.crc_ok
    reader.send("Select", target=4, **select_fields)
    reader.identify(sel="sl")
    assert reader.identify().identified == 3
    assert (population.arrays.memory[[0, 2]] == initial_memory[[0, 2]]).all()
