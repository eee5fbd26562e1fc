"""A tag command with state and random numbers, and a protocol that reads tags with it."""

import numpy as np
from construct import BitsInteger, Flag, Struct

from gen2emu.protocols import ReaderProtocol, TagCommand, TagReplies, hash_keys, register_plugin


def handle_poll(fields, tags):
    assert not fields["fails"], "as requested"
    tags.state["seed"] += tags.random.integers(1000, size=len(tags), dtype=np.uint64)
    is_unread = ~tags.get_flags(fields["session"])
    slots = hash_keys(tags.tid_keys ^ tags.state["seed"], 1) % 128
    return TagReplies(is_unread, slots[is_unread])


def register_polling_plugins(frame_count=3, failing_session=None):
    """Register the protocol "polling", whose handler fails for the reader of `failing_session`."""

    class Polling(ReaderProtocol):
        def run(self, reader):
            session = reader.select_tags()["session"]
            for _ in range(frame_count):
                reader.read_frame("Census", 128, session=session, fails=session == failing_session)

    fields = Struct("session" / BitsInteger(2), "fails" / Flag)
    command = TagCommand("Census", 0xE080, fields, handle_poll, reply="rn16", state={"seed": "u8"})
    register_plugin("tag_command", "Census", command)
    register_plugin("protocol", "polling", Polling)
