import pytest
from in_process_readers import connect_reader

from gen2emu.base.errors import InputError
from gen2emu.reader import Filter, Operation
from gen2emu.tags import Population


def get_results_by_tag(inventory):
    return [[outcome.result for outcome in outcomes] for _, outcomes in inventory.accessed]


def test_write_with_tid_filter_changes_one_of_two_equal_epcs():
    population = Population(["30001111", "30001111"])
    reader = connect_reader(population)
    filters = [Filter(population.inspect(1).tid, bank="tid")]
    reader.identify(filters=filters, access=[Operation("write", "epc", 2, data="30002222")])
    assert [population.inspect(index).epc for index in (0, 1)] == ["30001111", "30002222"]
    assert sorted(reader.identify().epcs) == ["30001111", "30002222"]


def test_memory_operations_run_in_order_until_first_failure():
    population = Population(20)
    operations = [
        Operation("block-write", data="111122223333"),
        Operation("block-erase", pointer=1, words=1),
        Operation("read", words=3),
        Operation("read", "tid"),
        Operation("write", pointer=31, data="AAAABBBB"),
        Operation("read"),
    ]
    inventory = connect_reader(population).identify(access=operations)
    assert get_results_by_tag(inventory) == [["ok"] * 4 + ["memory-overrun"]] * 20
    assert {outcomes[2].data for _, outcomes in inventory.accessed} == {"111100003333"}
    expected_tids = {population.inspect(index).tid for index in range(20)}
    assert {outcomes[3].data for _, outcomes in inventory.accessed} == expected_tids
    assert {outcomes[4].words_written for _, outcomes in inventory.accessed} == {1}


def test_lock_write_and_kill_require_correct_password():
    population = Population()
    population.add(10, kill_password="DEADC0DE", access_password="ACCEC0DE")
    reader = connect_reader(population)

    def run_on_all_tags(op, password="", **fields):
        inventory = reader.identify(access=[Operation(op, password=password, **fields)])
        assert (inventory.identified, inventory.incomplete) == (10, None)
        (common_result,) = {result for (result,) in get_results_by_tag(inventory)}
        return common_result

    locks = {"user": "locked", "kill": "permalocked"}
    assert run_on_all_tags("lock", locks={"user": "locked"}) == "no-reply"
    assert run_on_all_tags("lock", "ACCEC0DE", locks=locks) == "ok"
    assert run_on_all_tags("write", data="0001") == "memory-locked"
    assert run_on_all_tags("write", "00000001", data="0001") == "wrong-password"
    assert run_on_all_tags("write", "ACCEC0DE", data="0001") == "ok"
    assert run_on_all_tags("read", "ACCEC0DE", bank="reserved") == "memory-locked"
    assert run_on_all_tags("lock", "ACCEC0DE", locks={"kill": "unlocked"}) == "memory-locked"
    assert run_on_all_tags("kill", "DEADC0DF") == "wrong-password"
    assert run_on_all_tags("kill", "DEADC0DE") == "ok"
    assert reader.identify().identified == 0


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"op": "kill", "password": 0xDEADC0DE}, str(0xDEADC0DE)),
        ({"op": "kill", "password": "1234"}, "eight hex digits"),
        ({"op": "write", "data": "123"}, "four hex digits"),
    ],
)
def test_operation_invalid_field_raises_input_error(fields, expected_message):
    with pytest.raises(InputError, match=expected_message):
        Operation(**fields)


@pytest.mark.parametrize("bit_error_rate", [0, 0.003])
def test_operation_list_and_dialogue_function_give_identical_results(bit_error_rate):
    operations = [
        Operation("read", "tid"),
        Operation("write", pointer=3, data="AAAABBBB", password="ACCEC0DE"),
        Operation("read", pointer=3, words=2, password="ACCEC0DE"),
        Operation("lock", locks={"user": "locked"}),
        Operation("read", pointer=200, words=1),
    ]

    def run_until_failure(dialogue):
        return all(dialogue.run(operation).result == "ok" for operation in operations)

    def identify(access):
        population = Population(4, bit_error_rate=bit_error_rate)  # these reject the password
        population.add(30, access_password="ACCEC0DE")
        return connect_reader(population, link="fm0-256").identify(access=access)

    inventory, expected = identify(operations), identify(run_until_failure)
    assert (inventory.slots, inventory.reads) == (expected.slots, expected.reads)
    assert inventory.accessed == expected.accessed
    assert ["ok"] * 4 + ["memory-overrun"] in get_results_by_tag(inventory)
    assert ["ok", "wrong-password"] in get_results_by_tag(inventory)


def test_read_of_more_tags_than_one_batch_returns_each_tags_own_memory():
    population = Population(5000)
    accessed = connect_reader(population).identify(access=[Operation("read", "epc", 2)]).accessed
    assert len({read.epc for read, _ in accessed}) == 5000
    assert all(outcome.data == read.epc for read, (outcome,) in accessed)
