import pytest
from sites import make_group, make_site

from gen2emu.base.errors import InputError
from gen2emu.scenarios import from_dict


@pytest.mark.parametrize(
    ("expectation", "message"),
    [
        ({}, "has one of"),
        ({"read_rate": 1, "max_strays": 0}, "Start a new"),
        ({"read_rate": 99}, "less than or equal to 1"),
        ({"read_rate": 1, "tolerance": 1}, "tolerance applies only to churn_error"),
        ({"read_rate": 1, "group": "naer"}, "Did you mean near"),
        ({"max_strays": 0}, "no group has stray = true"),
        ({"churn_error": 0.1}, "needs scans"),
    ],
)
def test_from_dict_invalid_expectation_raises_input_error(expectation, message):
    with pytest.raises(InputError, match=message):
        make_site(make_group(3, name="near"), make_group(30, name="far"), expect=[expectation])


def test_from_dict_max_strays_without_groups_raises_input_error():
    with pytest.raises(InputError, match="only on a site"):
        from_dict({"population": {"tags": 1}, "expect": [{"max_strays": 0}]})
