"""A custom tag command: find the coldest sensor tag by binary search, without reading the rest."""

import numpy as np
from construct import BitsInteger, Flag, Struct

from gen2emu.protocols import Fields, TagBatch, TagCommand, TagReplies, register_plugin
from gen2emu.reader import Reader
from gen2emu.scenarios import InProcess
from gen2emu.tags import Population


def handle_probe(fields: Fields, tags: TagBatch) -> TagReplies:
    """Take a sample if asked to, and reply if the stored sample is at most `limit`."""
    if fields["measure"]:
        tags.state["sample"] = tags.random.normal(30_000, 2_000, len(tags))
    return TagReplies(tags.state["sample"] <= fields["limit"])


FIELDS = Struct("measure" / Flag, "limit" / BitsInteger(16))
PROBE = TagCommand("Probe", 0xE080, FIELDS, handle_probe, reply="rn16", state={"sample": np.uint16})
register_plugin("tag_command", "Probe", PROBE)

reader = Reader(InProcess(Population(10_000)))
low, high = 0, 0xFFFF
reader.send("Probe", measure=True, limit=0)
while low < high:
    middle = (low + high) // 2
    has_reply = reader.send("Probe", measure=False, limit=middle) is not None
    low, high = (low, middle) if has_reply else (middle + 1, high)

rn16 = reader.send("Probe", measure=False, limit=low)["rn16"]
epc = reader.send("ACK", rn16=rn16)["epc"]
print(f"{epc} has the lowest sample, {low}; found in {reader.now_us / 1e3:.0f} ms")
