"""Access operations in one process, and an inventory written in Python with `send`."""

import secrets
from collections.abc import Iterator

from gen2emu.reader import Operation, Reader
from gen2emu.reader.inventory import AccessPlan
from gen2emu.scenarios import InProcess
from gen2emu.tags import Population

from .harness import Measurement, measure_median_s


def _create_reader(tag_count: int) -> Reader:
    return Reader(InProcess(Population(tag_count, seed=secrets.randbelow(2**31))))


def _measure_access_rate(tag_count: int, access: AccessPlan) -> float:
    reader = _create_reader(tag_count)
    accessed = reader.identify(access=access).accessed
    assert [outcomes[0].result for _, outcomes in accessed] == ["ok"] * tag_count
    return tag_count / measure_median_s(lambda: reader.identify(access=access))


def _run_python_inventory(reader: Reader, tag_count: int) -> int:
    """Read `tag_count` tags with single commands. Return the number of slots."""
    epcs, slot_count = set(), 0
    reader.send("Select", target=0, bank=1, pointer=0, mask="")
    while len(epcs) < tag_count:
        q = (3 * (tag_count - len(epcs)) // 4).bit_length()
        for slot in range(2**q):
            reply = reader.send("QueryRep") if slot else reader.send("Query", q=q)
            if reply and not reply.collided:
                epc_reply = reader.send("ACK", rn16=reply["rn16"])
                if epc_reply and epc_reply.parsed.crc_ok:
                    epcs.add(epc_reply["epc"])
                else:  # two tags with the same RN16 would otherwise invert their flags unread
                    reader.send("NAK")
        slot_count += 2**q
    return slot_count


def run_benchmark() -> Iterator[Measurement]:
    for tag_count in (1_000, 10_000):
        for bank in ("tid", "user"):
            rate = _measure_access_rate(tag_count, [Operation("read", bank)])
            yield Measurement(
                f"Read the {bank} bank of {tag_count:,} tags", rate, "tags/s", 200_000
            )
    operation = Operation("read", "tid")
    rate = _measure_access_rate(1_000, lambda dialogue: dialogue.run(operation))
    yield Measurement("Read each TID in a `Dialogue` function", rate, "tags/s")
    reader, slot_counts = _create_reader(1_000), []
    time_s = measure_median_s(lambda: slot_counts.append(_run_python_inventory(reader, 1_000)))
    rate = sum(slot_counts) / len(slot_counts) / time_s
    yield Measurement("Inventory of 1,000 tags with `send`", rate, "slots/s", 100_000)
