"""Site settings that are contradictory or out of range."""

import pytest
from sites import (
    FORWARD_ANTENNA,
    make_group,
    make_site,
)

from gen2emu.base.errors import InputError


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rounds": 3}, "runs by the clock"),
        ({"population.tags": 3}, "runs by the clock"),
        ({"reader.pause_s": 1}, "Use window_s"),
        ({"reader.window_s": [0, 2]}, "ends after its round"),
        ({"reader.channels": [51]}, "from 1 to 50"),
        ({"reader.hop_s": 0.5}, "fcc allows 0.4 s"),
        ({"antennas.0.facing": None}, "which way it points"),
        ({"antennas.0.facing": [0, 0, 0]}, "all zeros"),
        ({"antennas.0.position": [0, 0]}, r"3 numbers, \[x, y, z\]"),
        ({"antennas.0.reader": "nobody"}, "no such reader"),
        ({"readers": [{}, {}]}, "must say which reader"),
        ({"groups.0.path": [[0, 0, 0], [1, 0, 0]]}, "either position"),
        ({"groups.0.tags": None}, "has no tags"),
        ({"groups.0.sgtin": {"item": 812345}}, "in quotes"),
        ({"groups.0.loss_db": [5, 1]}, "lower end first"),
        ({"groups.0.epcs": "absent.csv"}, "no file absent.csv"),
        ({"groups": [make_group(1, name="a"), make_group(1, name="A")]}, "two groups are named"),
        ({"events": [{"kind": "theft"}]}, "one of at_s, every_s and per_s"),
        ({"events": [{"kind": "theft", "at_s": 0, "group": "grop 1"}]}, "Did you mean group 1"),
        # Size limits
        ({"duration_s": 32 * 86_400}, "2678400"),
        ({"duration_s": 86_400, "round_s": 0.01}, "over 1,000,000 rounds"),
        ({"groups.0.tags": 5_000_001}, "5000000"),
        ({"events": [{"kind": "arrival", "per_s": 1e6, "tags": 100}]}, "over 5,000,000 tags"),
        ({"groups.0.position": [10_001, 0, 0]}, "10000"),
        ({"groups.0.first_serial": 2**38 - 1, "groups.0.tags": 2}, "serial"),
        ({"groups": [make_group(1)] * 10_001}, "at most 10000"),
        ({"events": [{"kind": "theft", "at_s": 0}] * 10_001}, "at most 10000"),
        ({"walls": [{"start": [0, 0], "end": [1, 1]}] * 1001}, "at most 1000"),
        ({"readers": [{}] * 9}, "at most 8"),
        ({"antennas": [FORWARD_ANTENNA] * 65}, "needs 1 to 64"),
        ({"groups.0.path": [[0, 0, 0]] * 100_001}, "at most 100000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_site_invalid_settings_raise_input_error(settings, message):
    with pytest.raises(InputError, match=message):
        make_site(make_group(2), settings=settings)
