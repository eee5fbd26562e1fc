"""AccessSpecs: matching, operations and results."""

import pytest
from llrp_client import (
    InMemoryClient,
    build_access_spec,
    build_aispec,
    build_attempt_limit,
    build_rospec,
    build_target_tag,
    extract_tags,
    get_epc,
)
from llrpkit.protocol import messages, params

FIRST_EPC, SECOND_EPC = "AA" + "0" * 21 + "1", "BB" + "0" * 21 + "2"
PASSWORD = 0x12345678
POPULATION = {"epcs": [FIRST_EPC], "user": "0102 0304", "kill_password": "DEADC0DE"}
PROTECTED_POPULATION = POPULATION | {"access_password": f"{PASSWORD:08X}"}
KILL, ACCESS, EPC, TID, USER = range(5)
LOCKED, PERMALOCKED, PERMAUNLOCKED, UNLOCKED = range(4)


def build_read(bank=3, pointer=0, word_count=2, password=0):
    return params.C1G2Read(
        op_spec_id=1, mb=bank, word_pointer=pointer, word_count=word_count, access_password=password
    )


def build_write(data, bank=3, pointer=0, password=0, op_spec_type=params.C1G2Write):
    return op_spec_type(
        op_spec_id=2, mb=bank, word_pointer=pointer, write_data=data, access_password=password
    )


def build_lock(field, privilege, password=PASSWORD):
    payload = params.C1G2LockPayload(data_field=field, privilege=privilege)
    return params.C1G2Lock(op_spec_id=3, access_password=password, c1_g2_lock_payloads=[payload])


def run_op_specs(client, *op_specs):
    client.enable_spec(build_access_spec(*op_specs, max_count=1))
    return client.run_inventory()[0].access_command_op_spec_results


def get_result_codes(client, *op_specs):
    return [result.result.name for result in run_op_specs(client, *op_specs)]


def get_accessed_epcs(tags):
    return sorted(get_epc(tag) for tag in tags if tag.access_command_op_spec_results)


def test_write_op_specs_change_memory_that_read_returns():
    block_erase = params.C1G2BlockErase(op_spec_id=4, mb=3, word_pointer=0, word_count=1)
    block_write = build_write([7, 8], pointer=3, op_spec_type=params.C1G2BlockWrite)
    results = run_op_specs(
        InMemoryClient(POPULATION),
        build_read(),
        build_write([0xBEEF], pointer=2),
        block_write,
        block_erase,
        build_read(word_count=5),
    )
    assert [(result.result, result.op_spec_id) for result in results] == [
        (0, op_spec_id) for op_spec_id in (1, 2, 2, 4, 1)
    ]
    assert (results[0].read_data, results[4].read_data) == (
        [0x102, 0x304],
        [0, 0x304, 0xBEEF, 7, 8],
    )
    assert (results[1].num_words_written, results[2].num_words_written) == (1, 2)


def test_failed_op_spec_ends_access_spec_and_reports_words_written():
    (result,) = run_op_specs(
        InMemoryClient(POPULATION), build_write([1, 2, 3], pointer=30), build_read()
    )
    assert (result.result.name, result.num_words_written) == ("Tag_Memory_Overrun_Error", 2)


@pytest.mark.parametrize(
    ("op_spec", "expected_code"),
    [
        (build_read(pointer=40), "Nonspecific_Tag_Error"),
        (build_read(password=1), "No_Response_From_Tag"),
        (build_write([1], bank=2), "Tag_Memory_Locked_Error"),
        (
            build_write([1], pointer=40, op_spec_type=params.C1G2BlockWrite),
            "Tag_Memory_Overrun_Error",
        ),
        (params.C1G2BlockErase(mb=2, word_count=1), "Tag_Memory_Locked_Error"),
        (build_lock(USER, LOCKED, password=0), "No_Response_From_Tag"),
        (build_lock(TID, UNLOCKED), "Nonspecific_Tag_Error"),
        (params.C1G2Kill(kill_password=5), "No_Response_From_Tag"),
    ],
)
def test_failed_op_spec_reports_result_code(op_spec, expected_code):
    assert get_result_codes(InMemoryClient(PROTECTED_POPULATION), op_spec) == [expected_code]


@pytest.mark.parametrize(
    ("privilege", "can_write_without_password", "can_write_with_password", "is_reversible"),
    [
        (LOCKED, False, True, True),
        (PERMALOCKED, False, False, False),
        (PERMAUNLOCKED, True, True, False),
        (UNLOCKED, True, True, True),
    ],
)
def test_lock_privilege_controls_later_writes_and_locks(
    privilege, can_write_without_password, can_write_with_password, is_reversible
):
    client = InMemoryClient(PROTECTED_POPULATION)
    assert get_result_codes(client, build_lock(USER, privilege)) == ["Success"]
    attempts = build_write([1]), build_write([1], password=PASSWORD), build_lock(USER, LOCKED)
    succeeded = [get_result_codes(client, attempt) == ["Success"] for attempt in attempts]
    assert succeeded == [can_write_without_password, can_write_with_password, is_reversible]


def test_kill_removes_tag_from_later_inventories():
    client = InMemoryClient(POPULATION)
    assert get_result_codes(client, params.C1G2Kill(kill_password=0xDEADC0DE)) == ["Success"]
    assert client.run_inventory() == []
    assert get_result_codes(InMemoryClient(1), params.C1G2Kill(kill_password=1)) == [
        "Zero_Kill_Password_Error"
    ]


def test_wrong_password_for_every_tag_still_ends_inventory():
    client = InMemoryClient(30)
    client.enable_spec(build_access_spec(build_read(password=1)))
    assert len(get_accessed_epcs(client.run_inventory())) == 30


@pytest.mark.parametrize(
    ("targets", "expected_epcs"),
    [
        ([build_target_tag(FIRST_EPC)], [FIRST_EPC]),
        ([build_target_tag(match=False)], [FIRST_EPC, SECOND_EPC]),
        ([build_target_tag(FIRST_EPC, match=False)], [SECOND_EPC]),
        ([build_target_tag("FF", mask_hex="AA")], [FIRST_EPC, SECOND_EPC]),
        ([build_target_tag("60", pointer=37, mask_hex="E0")], [SECOND_EPC]),
        ([build_target_tag("0102", bank=3, pointer=0), build_target_tag("BB")], [SECOND_EPC]),
        ([build_target_tag("0103", bank=3, pointer=0)], []),
        ([build_target_tag("00", bank=3, pointer=9000)], []),
        ([build_target_tag("00", bank=3, pointer=9000, match=False)], [FIRST_EPC, SECOND_EPC]),
        ([build_target_tag("30", pointer=16, mask_hex="F8")], [FIRST_EPC, SECOND_EPC]),
    ],
)
def test_target_patterns_select_accessed_tags(targets, expected_epcs):
    client = InMemoryClient(POPULATION | {"epcs": [FIRST_EPC, SECOND_EPC]})
    client.enable_spec(build_access_spec(build_read(), targets=targets))
    tags = client.run_inventory()
    assert (len(tags), get_accessed_epcs(tags)) == (2, expected_epcs)


def test_negated_pattern_skips_tag_after_failed_read():
    client = InMemoryClient({"tags": 40, "user": "0102"}, faults={"bit_error_rate": 0.004})
    client.enable_spec(
        build_access_spec(
            build_read(), targets=[build_target_tag("0102", bank=3, pointer=0, match=False)]
        )
    )
    tags = client.run_inventory()
    assert len(tags) >= 30 and get_accessed_epcs(tags) == []


def test_first_enabled_matching_spec_runs_until_operation_count():
    client = InMemoryClient(5)
    client.execute_request(
        messages.ADD_ACCESSSPEC(access_spec=build_access_spec(build_read(), spec_id=9))
    )
    client.enable_spec(build_access_spec(build_read(), spec_id=8, antenna_id=2))
    client.enable_spec(build_access_spec(build_read(), spec_id=7, max_count=2))
    client.enable_spec(build_access_spec(build_read(), spec_id=6, max_count=1))
    assert [tag.access_spec_id.access_spec_id for tag in client.run_inventory()] == [7, 7, 6, 0, 0]
    remaining_specs = client.execute_request(messages.GET_ACCESSSPECS()).access_specs
    assert [(spec.access_spec_id, spec.current_state) for spec in remaining_specs] == [
        (9, False),
        (8, True),
    ]
    assert len(get_accessed_epcs(client.run_inventory(antenna_ids=[2]))) == 5
    client.execute_request(messages.DISABLE_ACCESSSPEC(access_spec_id=0))
    assert get_accessed_epcs(client.run_inventory(antenna_ids=[2])) == []
    client.execute_request(messages.DELETE_ACCESSSPEC(access_spec_id=0))
    assert client.execute_request(messages.GET_ACCESSSPECS()).access_specs == []


@pytest.mark.parametrize(("is_immediate", "report_sizes"), [(True, [1] * 6), (False, [3])])
def test_access_report_trigger_sets_when_results_are_reported(is_immediate, report_sizes):
    client = InMemoryClient(3)
    client.enable_spec(build_access_spec(build_read(), report_immediately=is_immediate))
    client.start_rospec(build_rospec(build_aispec(stop=build_attempt_limit(2)), batch_size=0))
    received = client.advance_time(1)
    assert [len(report.tag_report_datas) for report in received] == report_sizes
    assert len(get_accessed_epcs(extract_tags(received))) == sum(report_sizes)


def test_unmatchable_access_spec_logs_cause(caplog):
    client = InMemoryClient(3)
    client.enable_spec(build_rospec())
    access_spec = build_access_spec(build_read())
    access_spec.ro_spec_id = 9
    client.enable_spec(access_spec)
    assert "AccessSpec 1 can access no tag: it applies only to ROSpec 9" in caplog.text


def test_access_spec_enabled_during_inventory_applies_from_next_read():
    client = InMemoryClient(500)  # sllurp adds its spec after the only S2 inventory has started
    client.start_rospec(build_rospec(build_aispec(session=2)))
    tags_before = extract_tags(client.advance_time(0.1))
    client.enable_spec(build_access_spec(build_read()))
    tags_during = extract_tags(client.advance_time(0.2))
    client.execute_request(messages.DISABLE_ACCESSSPEC())
    tags_after = extract_tags(client.advance_time(2))
    assert min(map(len, (tags_before, tags_during, tags_after))) > 20
    assert get_accessed_epcs(tags_before + tags_during + tags_after) == sorted(
        map(get_epc, tags_during)
    )
    assert (
        len(tags_before + tags_during + tags_after)
        == len(set(map(get_epc, tags_before + tags_during + tags_after)))
        == 500
    )
