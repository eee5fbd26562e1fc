"""The TID index affects only the speed of a Select.

Each test step is a function of a reader, its population and a `wait_us`.
"""

from hypothesis import given, strategies as st
from in_process_readers import connect_reader

from gen2emu.tags import Population


def create_select_step(mask, pointer=None, action=0):
    pointer = 96 - len(mask) if pointer is None else pointer
    fields = {"target": 4, "action": action, "bank": 2, "pointer": pointer, "mask": mask}
    return lambda reader, _, wait_us: reader.send("Select", wait_us=wait_us, **fields)


def create_query_step(**fields):
    return lambda reader, _, wait_us: reader.send("Query", wait_us=wait_us, q=1, **fields)


PARTITION_STEPS = [create_select_step(f"{suffix:03b}") for suffix in range(8)]
QUERY_SL_STEP = create_query_step(sel=3)
OTHER_STEPS = [
    create_select_step("01"),
    create_select_step("000", pointer=90),
    create_select_step("101", action=1),
    create_query_step(sel=0),
    create_query_step(sel=2),
    create_query_step(sel=3, session=1),
    lambda reader, *_: reader.send("QueryAdjust"),
    lambda reader, *_: reader.identify(reset=False, sel="sl", max_reads=2).epcs,
    lambda reader, *_: reader.scan(8)[1],
    lambda reader, *_: reader.carrier_off(),
    lambda reader, *_: reader.carrier_on(),
    lambda _, population, __: population.add(3).tolist(),
    lambda _, population, __: population.remove(population.indices[:1]),
]
STEPS = st.sampled_from(PARTITION_STEPS) | st.just(QUERY_SL_STEP) | st.sampled_from(OTHER_STEPS)
WAITS_US = st.sampled_from([None, None, None, 0])


@given(st.lists(st.tuples(STEPS, WAITS_US), min_size=10, max_size=40))
def test_tid_index_gives_same_replies_and_states_as_full_scan(timed_steps):
    populations = indexed_population, unindexed_population = Population(45), Population(45)
    readers = [connect_reader(population, "fm0-256") for population in populations]
    for step, wait_us in timed_steps:
        unindexed_population.settings["tid_index_key"] = 0
        indexed_result, unindexed_result = map(step, readers, populations, [wait_us] * 2)
        assert indexed_result == unindexed_result
        for field in ("state", "owner", "rn16", "truncation_offset", "flags"):
            expected_values = unindexed_population.arrays.tags[field]
            assert (indexed_population.arrays.tags[field] == expected_values).all()


def test_tid_index_limits_commands_to_one_partition():
    population = Population(800)
    reader = connect_reader(population)
    for step in (PARTITION_STEPS[0], QUERY_SL_STEP, PARTITION_STEPS[5], QUERY_SL_STEP):
        step(reader, population, None)
    settings = population.settings
    assert settings["tid_index_key"]
    assert settings["partition_end"] - settings["partition_start"] == 100
