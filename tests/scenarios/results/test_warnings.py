import pytest
from sites import FORWARD_ANTENNA, make_group, make_site

from gen2emu.scenarios import run

APPROACH_PATH = {"path": [[90, 0, 1], [3, 0, 1]], "speed_m_per_s": 10, "position": None}


@pytest.mark.parametrize(
    ("group", "tables", "expected_text"),
    [
        (
            make_group(0, tags=2, **APPROACH_PATH),
            {},
            "ended with 2 missed tags of group 1 still on the way",
        ),
        (
            make_group(0),
            {"antennas": [FORWARD_ANTENNA | APPROACH_PATH]},
            "antenna 1 takes 8.7 s, longer than",
        ),
        (make_group(3, arrive_s=5), {}, "ended before the arrival of group 1 at 5 s"),
        (
            make_group(3),
            {"events": [{"kind": "theft", "at_s": 20}]},
            "before the theft of group 1 at 20 s",
        ),
        (make_group(3), {"reader": {"identify": "none"}}, "only scans"),
        (
            make_group(3),
            {"reader": {"power_dbm": 9}, "antennas": [FORWARD_ANTENNA | {"power_dbm": 20}]},
            "no effect",
        ),
    ],
)
def test_collect_site_warnings_ineffective_setting_gives_one_warning(group, tables, expected_text):
    (warning,) = run(make_site(group, **tables)).summary["notes"]
    assert expected_text in warning


@pytest.mark.parametrize(
    ("group", "tables"),
    [
        (make_group(0, **APPROACH_PATH), {"duration_s": 8.6, "reader": {"channels": []}}),
        (make_group(0, stray=True, **APPROACH_PATH), {}),
    ],
)
def test_collect_site_warnings_moving_tag_that_is_read_or_stray_gives_none(group, tables):
    assert run(make_site(group, **tables)).summary["notes"] == []
