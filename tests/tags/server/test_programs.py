"""Program requests, encoded with only the layout in docs/wire-protocol.md."""

import struct

import pytest
from hypothesis import given, settings, strategies as st

from gen2emu.phy import build_command
from gen2emu.phy.bits import pack_bits
from gen2emu.tags import Population
from gen2emu.tags.server.reader_scheduler import RequestScheduler

END, RETURN_VALID, RETURN_INVALID = 0xFFFF, 0xFFFD, 0xFFFE
PREAMBLE, ECHO, SAVE, TENTATIVE, SLOT = 1, 2, 4, 8, 16
RN16_CHECK, EPC_CHECK, CRC_CHECK = 1, 2, 3
QUERY_REP, ACK, NAK = "0000", "01" + "0" * 16, "11000000"
QUERY = build_command("Query", q=4)
REQ_RN = build_command("Req_RN", rn16=0)
READ_TID = build_command("Read", bank=2, pointer=0, words=6, handle=0)
WRITE = build_command("Write", bank=3, pointer=0, data=1, handle=0)


def encode_instruction(
    bits, targets=(END,) * 3, call=END, check=0, flags=0, delay_ns=0, frame=(0, 0)
):
    fields = (delay_ns, *targets, call, len(bits), check, flags, *frame, pack_bits(bits).tobytes())
    return struct.pack("<q5HBBHH32s", *fields)


def encode_program(instructions, loop_count=0, start_ns=0, discard_count=0, table=b""):
    header = struct.pack("<4siqii", b"\1\0PG", discard_count, 2**62, 300_000, 100_000)
    timing = struct.pack("<qiiiifiibbbb", start_ns, 12_500, 25_000, 75_000, 200_000, *[0] * 5, 1, 0)
    sizes = struct.pack("<II", loop_count, len(table))
    return header + timing + sizes + b"".join(instructions) + table


def encode_discard(discard_count):
    return struct.pack("<iiqii", 1, discard_count, 0, 0, 0)


def encode_frame(loop_count, loop_flags=0):
    """Encode a Query, and QueryReps that read the EPC and TID of each singulated tag."""
    slot_options = {"targets": (1, 1, 1), "call": 2, "check": RN16_CHECK}
    instructions = [
        encode_instruction(QUERY, flags=PREAMBLE | SAVE, **slot_options),
        encode_instruction(QUERY_REP, flags=SAVE | loop_flags, **slot_options),
        encode_instruction(ACK, (3, 4, 3), check=EPC_CHECK, flags=ECHO),
        encode_instruction(NAK, (RETURN_INVALID,) * 3),
        encode_instruction(REQ_RN, (END, 5, END), check=CRC_CHECK, flags=ECHO | SAVE),
        encode_instruction(READ_TID, (END, RETURN_VALID, END), check=CRC_CHECK, flags=ECHO),
    ]
    return encode_program(instructions, loop_count)


def submit_request(scheduler, request):
    ((_, response),) = scheduler.submit_request(0, memoryview(request))
    return str(response) if isinstance(response, Exception) else bytes(response)


def get_transmission_count(response):
    return struct.unpack_from("<i", response, 4)[0]


def parse_replies(response):
    """Return the length in bits and the bits, as an integer, of each reply."""
    offset, replies = 24, []
    while offset < len(response):
        length, has_collision = struct.unpack_from("<ii", response, offset + 28)
        byte_count = (length + 7) // 8
        value = int.from_bytes(response[offset + 36 : offset + 36 + byte_count])
        replies.append((length, value >> -length % 8))
        offset += 36 + byte_count * (1 + has_collision)
    return replies


def test_program_reads_epc_and_tid_of_each_singulated_tag():
    population = Population(12)
    response = submit_request(RequestScheduler(population), encode_frame(14))
    replies = parse_replies(response)
    epcs = [f"{value >> 16:028X}"[4:] for length, value in replies if length == 128]
    tids = [f"{value >> 32:024X}" for length, value in replies if length == 129]
    tids_by_epc = {tag.epc: tag.tid for tag in map(population.inspect, population.indices)}
    assert epcs and [tids_by_epc[epc] for epc in epcs] == tids
    assert get_transmission_count(response) == 16 + 3 * len(epcs)


@pytest.mark.parametrize(
    ("tag_count", "table", "expected_count"),
    [
        (0, [0xFF, 0xFF, 2], 5),  # the frame's entries start at offset 2
        (1, [0xFF] * 4 + [2], 5),  # one nonempty slot, which is valid
        (1, [2] * 4 + [0xFF], 4),
        (1, [2] * 4, 4),  # beyond the table
        (1, [3] * 5, 4),  # not an instruction
        (200, [0xFF] * 12 + [2], 5),  # four collisions
    ],
)
def test_jump_table_selects_instruction_by_slot_counts(tag_count, table, expected_count):
    options = {"targets": (1, 1, 1), "check": RN16_CHECK}
    query = build_command("Query", q=2)
    instructions = [
        encode_instruction(query, flags=PREAMBLE | SLOT, frame=(4, 2), **options),
        encode_instruction(QUERY_REP, flags=SLOT, **options),
        encode_instruction(NAK),
    ]
    request = encode_program(instructions, 100, table=bytes(table))
    response = submit_request(RequestScheduler(Population(tag_count)), request)
    assert get_transmission_count(response) == expected_count


def test_discard_restores_state_of_shorter_program():
    expected_tags, tags = Population(12), Population(12)
    expected = submit_request(RequestScheduler(expected_tags), encode_frame(5))
    scheduler = RequestScheduler(tags)
    response = submit_request(scheduler, encode_frame(14, TENTATIVE))
    discard_count = get_transmission_count(response) - get_transmission_count(expected)
    assert tags.arrays.tags.tolist() != expected_tags.arrays.tags.tolist()
    assert get_transmission_count(submit_request(scheduler, encode_discard(discard_count))) == 0
    assert tags.arrays.tags.tolist() == expected_tags.arrays.tags.tolist()
    assert "discard must be" in submit_request(scheduler, encode_discard(1))


@pytest.mark.parametrize(
    ("loop_flags", "discard_count", "is_committed"),
    [(0, 1, False), (TENTATIVE, -1, False), (TENTATIVE, 10**6, False), (TENTATIVE, 1, True)],
)
def test_discard_of_final_transmissions_returns_error(loop_flags, discard_count, is_committed):
    scheduler = RequestScheduler(Population(12))
    submit_request(scheduler, encode_frame(14, loop_flags))
    if is_committed:
        scheduler.commit_transmissions()
    assert "discard must be" in submit_request(scheduler, encode_discard(discard_count))


def test_program_ends_before_irreversible_tentative_command():
    instructions = [
        encode_instruction(NAK, (1, 1, 1)),
        encode_instruction(NAK, (2, 2, 2), flags=TENTATIVE),
        encode_instruction(WRITE),
    ]
    response = submit_request(RequestScheduler(Population(1)), encode_program(instructions))
    assert get_transmission_count(response) == 2


@pytest.mark.parametrize(
    ("last_instruction", "loop_count", "message"),
    [
        (encode_instruction(NAK, (1, END, END)), 0, "endless: instruction 1"),
        (encode_instruction(NAK, (END, END, 0)), 2**32 - 1, "endless: instruction 1"),
        (encode_instruction(NAK, flags=SLOT), 0, "endless: instruction 1"),
        (encode_instruction(NAK, (2, END, END)), 0, "instruction 1 jumps outside"),
        (encode_instruction(NAK, call=1), 1, "calls no later instruction"),
        (encode_instruction(NAK, flags=ECHO), 0, "instruction 1 has"),
        (encode_instruction(NAK, delay_ns=-1), 0, "instruction 1 has"),
        (encode_instruction(""), 0, "instruction 1 has"),
        (encode_instruction(NAK)[:-1], 0, "instructions of 56 bytes"),
        (encode_instruction(NAK) * 4096, 0, "1 to 4,096 instructions"),
    ],
    ids=range(10),
)
def test_invalid_program_returns_error_and_sends_nothing(last_instruction, loop_count, message):
    population = Population(3)
    query = encode_instruction(QUERY, (1, 1, 1), flags=PREAMBLE)
    request = encode_program([query, last_instruction], loop_count)
    assert message in submit_request(RequestScheduler(population), request)
    assert {population.inspect(index).state for index in range(3)} == {"ready"}


def test_program_of_selects_ends_at_tag_visit_limit():
    select = encode_instruction(
        build_command("Select", target=0, bank=1, pointer=0, mask=""), (0, 0, 0)
    )
    scheduler = RequestScheduler(Population(2**14))
    assert (
        get_transmission_count(submit_request(scheduler, encode_program([select], 2**16))) == 1024
    )


@st.composite
def generate_program(draw, start_ns):
    """Draw a valid program of arbitrary commands and jumps, and then corrupt up to two bytes."""
    count, instructions = draw(st.integers(1, 6)), []
    commands = [QUERY, QUERY_REP, QUERY_REP, "100100110", ACK, NAK, REQ_RN, READ_TID, WRITE]
    targets = st.sampled_from([*range(count), *range(count), END, RETURN_VALID])
    for index in range(count):
        bits = draw(st.sampled_from(commands))
        flags = PREAMBLE * (bits == QUERY) | ECHO * (bits == ACK or len(bits) > 32)
        flags |= draw(st.sampled_from([0, SAVE, TENTATIVE, SAVE | TENTATIVE, SAVE | SLOT]))
        call = draw(st.sampled_from([END, *range(index + 1, count)]))
        jumps = draw(st.tuples(targets, targets, targets))
        check, frame = draw(st.integers(0, 3)), (draw(st.integers(0, 3)), draw(st.integers(0, 3)))
        instructions.append(encode_instruction(bits, jumps, call, check, flags, frame=frame))
    table = bytes(draw(st.lists(st.integers(0, count), max_size=12)))
    discard_count = draw(st.sampled_from([0, 0, 1, 2, 5])) if start_ns else 0
    loop_count = draw(st.integers(1, 200))
    request = bytearray(encode_program(instructions, loop_count, start_ns, discard_count, table))
    for _ in range(draw(st.sampled_from([0, 0, 1, 2]))):
        request[draw(st.integers(1, len(request) - 1))] = draw(st.integers(0, 255))
    return bytes(request)


@settings(deadline=None)
@given(st.data())
def test_arbitrary_programs_return_response_or_error(data):
    scheduler = RequestScheduler(Population(30))
    for request_index in range(data.draw(st.integers(1, 5))):
        response = submit_request(scheduler, data.draw(generate_program(request_index * 10**12)))
        assert isinstance(response, str) or get_transmission_count(response) > 0
