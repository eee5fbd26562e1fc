import pytest
from in_process_readers import connect_reader

from gen2emu.reader import Search
from gen2emu.tags import Population


@pytest.mark.parametrize("search", [Search(), Search(session=2, target="dual")])
def test_run_until_paused_inventory_equals_uninterrupted_inventory(search):
    expected = connect_reader(Population(200, seed=4), "speedway-0").identify(search)
    reader = connect_reader(Population(200, seed=4), "speedway-0")
    runner, pause_count = reader.begin(search), 0
    while (inventory := runner.run_until(until_ns := reader.now_ns + 2_000_000)) is None:
        assert until_ns <= reader.now_ns < until_ns + 1_000_000
        pause_count += 1
    assert pause_count > 50
    assert (inventory.slots, inventory.reads) == (expected.slots, expected.reads)


def test_stop_after_read_inverts_flag_of_last_tag():
    reader = connect_reader(Population(50, seed=4), "speedway-0")
    runner = reader.begin(Search(session=2, reset=False))
    while runner.run_until(reader.now_ns + 1) is None and runner.at_rest:
        pass
    inventory = runner.stop()
    reader.idle(5000)
    assert len(inventory.epcs) == 1 and inventory.incomplete
    assert reader.identify(session=2, reset=False).identified == 49
