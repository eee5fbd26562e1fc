"""Invalid control messages are rejected, and leave the world usable."""

import json
from contextlib import suppress

from hypothesis import given, strategies as st
from sites import make_group, make_site
from strategies import WRONG_TYPE_VALUES, numbers, sample_from

from gen2emu.base.errors import InputError
from gen2emu.reader import Reader
from gen2emu.scenarios import InProcess
from gen2emu.scenarios.worlds.site.world import SiteWorld

VALID_FIELDS = {"reader": 0, "key": 1, "frame": 9, "observed": 5, "bit_rate": 1e5, "first": 0}
MESSAGE_TYPES = sample_from("sight", "round", "share", "evidence")
INVALID_FIELDS = st.dictionaries(
    sample_from(*VALID_FIELDS, "keys", "at_ns", "round"),
    numbers | sample_from(*WRONG_TYPE_VALUES),
    max_size=2,
)


@given(st.lists(st.tuples(MESSAGE_TYPES, INVALID_FIELDS), max_size=4))
def test_site_world_invalid_control_messages_leave_tags_readable(messages):
    world = SiteWorld(make_site(make_group(2, tags=5), radio={"fading": True}))
    reader = Reader(InProcess(world.population))
    reader.carrier_on()
    for message_type, invalid_fields in messages:
        with suppress(InputError):
            json.dumps(world.handle_request({"type": message_type} | VALID_FIELDS | invalid_fields))
        reader.idle(1e6)
    assert reader.identify().identified == 5
