import pytest
from in_process_readers import connect_reader

from gen2emu.base.errors import InputError
from gen2emu.reader import Filter
from gen2emu.tags import Population


@pytest.mark.parametrize(
    ("filters", "expected_epcs"),
    [
        ([Filter("A")], "A1A1 A2A2"),
        ([Filter("A1"), Filter("B")], "A1A1 B1B1"),
        ([Filter("A"), Filter("1", pointer=36, action=2)], "A1A1"),
        ([Filter("A", action=4)], "B1B1 C3C3"),
        ([Filter("A", action=5)], "B1B1 C3C3"),
        ([Filter("A", action=2), Filter("A2", action=5)], "A1A1"),
        ([Filter("B", action=1)], "B1B1"),
        ([Filter("B", target="s0")], "B1B1"),
        ([Filter("8", length=2)], "A1A1 A2A2 B1B1"),
        ([Filter("77", bank="user")], "C3C3"),
        ([Filter("A", truncate=True)], "A1A1 A2A2"),
        ([Filter("A1A1", truncate=True)], "A1A1"),
    ],
)
def test_identify_filters_match_regardless_of_previous_sl(filters, expected_epcs):
    population = Population(["A1A1", "A2A2", "B1B1"])
    population.add(["C3C3"], user="7700")
    reader = connect_reader(population)
    for previous_mask in ("F", "", "C"):  # asserts SL in no tag, all tags and one tag
        reader.identify(filters=[Filter(previous_mask)])
        assert sorted(reader.identify(filters=filters).epcs) == expected_epcs.split()


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"mask": 0xAAAA}, "43690"),
        ({"mask": "3G"}, "hex"),
        ({"mask": "30", "bank": "ecp"}, "Did you mean epc"),
        ({"mask": "30", "length": 9}, "at most 8 bits"),
        ({"mask": "30", "pointer": -1}, "out of range"),
    ],
)
def test_filter_invalid_field_raises_input_error(fields, expected_message):
    with pytest.raises(InputError, match=expected_message):
        Filter(**fields)
