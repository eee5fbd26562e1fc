"""The effect of a client's settings on the air interface."""

from collections import Counter
from itertools import pairwise

import pytest
from llrp_client import (
    InMemoryClient,
    build_aispec,
    build_antenna_config,
    build_attempt_limit,
    build_filter,
    build_rospec,
    extract_events,
    extract_tags,
    get_epc,
)
from llrpkit.protocol import messages, params

from gen2emu.audit import audit

PREFIXED_POPULATION = {
    "epcs": [f"{prefix}{serial:022X}" for prefix in ("AA", "AB", "CC") for serial in range(5)]
}


def get_epc_prefixes(tags):
    counts = Counter(get_epc(tag)[:2] for tag in tags)
    assert set(counts.values()) <= {5}
    return sorted(counts)


@pytest.mark.parametrize(("session", "read_count"), [(1, 3), (2, 1), (3, 1)])
def test_session_persistence_sets_repeat_read_count(session, read_count):
    client = InMemoryClient(10)
    client.start_rospec(build_rospec(build_aispec(session=session)))
    assert Counter(Counter(map(get_epc, extract_tags(client.advance_time(5)))).values()) == {
        read_count: 10
    }


def test_s0_resets_on_carrier_drop_but_not_on_hop():
    tags = InMemoryClient(400).run_inventory(build_aispec(stop=build_attempt_limit(3)))
    assert Counter(Counter(map(get_epc, tags)).values()) == {3: 400}
    assert len({tag.channel_index.channel_index for tag in tags[:400]}) > 1


@pytest.mark.parametrize(("pause_s", "reread_count"), [(9, 0), (11, 20)])
def test_s2_resets_only_after_persistence_without_power(pause_s, reread_count):
    client = InMemoryClient(20)
    assert len(client.run_inventory(session=2)) == 20
    client.advance_time(pause_s)
    assert len(client.run_inventory(session=2)) == reread_count


def test_transmit_power_sets_read_count_and_rssi():
    client = InMemoryClient(400)
    low_power_rssi, medium_power_rssi, high_power_rssi = (
        {get_epc(tag): tag.peak_rssi.peak_rssi for tag in client.run_inventory(power_index=index)}
        for index in (1, 21, 81)  # 10, 15 and 30 dBm
    )
    assert low_power_rssi.keys() < medium_power_rssi.keys() < high_power_rssi.keys()
    assert [len(low_power_rssi), len(medium_power_rssi), len(high_power_rssi)] == [
        pytest.approx(100, abs=30),
        pytest.approx(200, abs=30),
        400,
    ]
    assert {high_power_rssi[tag] - low_power_rssi[tag] for tag in low_power_rssi} == {20}
    assert (min(high_power_rssi.values()), max(high_power_rssi.values())) == (-70, -30)


def test_receiver_sensitivity_drops_weak_reads():
    tags = InMemoryClient(200).run_inventory(sensitivity_index=22)  # 30 dB above -80 dBm
    assert 70 < len(tags) < 130
    assert min(tag.peak_rssi.peak_rssi for tag in tags) == -50


def test_tag_population_sets_first_frame_size():
    def count_empty_slots(tag_population):
        client = InMemoryClient(0)
        client.set_config("AISpec_Event_With_Details")
        client.start_rospec(
            build_rospec(build_aispec(stop=build_attempt_limit(1), tag_population=tag_population))
        )
        ((event, _),) = extract_events(client.advance_time(1), "ai_spec_event")
        return event.air_protocol_singulation_details.num_empty_slots

    assert count_empty_slots(4) <= 8 and count_empty_slots(1000) > 10 * count_empty_slots(4)


def test_rospec_restarted_after_each_read_keeps_q():
    def count_reads(tag_count):  # the spec that sllurp sends for one report per read
        client, one_read = (
            InMemoryClient(tag_count),
            params.TagObservationTrigger(trigger_type=0, number_of_tags=1),
        )
        client.enable_spec(
            build_rospec(
                build_aispec(stop=one_read, mode_id=10, tag_population=4), start="immediate"
            )
        )
        return len(extract_tags(client.advance_time(1)))

    assert count_reads(3000) > 0.8 * count_reads(4) > 150


@pytest.mark.parametrize(
    ("filters", "expected_prefixes"),
    [
        ([build_filter("AA", 0)], ["AA"]),
        ([build_filter("AA", 4)], ["AB", "CC"]),
        ([build_filter("AA", 0), build_filter("CC", 1)], ["AA", "CC"]),
        ([build_filter("AA"), build_filter("CC")], ["AA", "CC"]),
        ([build_filter("CC", 4), build_filter("AB", 3)], ["AA"]),
        ([build_filter("CC", 4), build_filter("AB", 2)], ["AB"]),
        ([build_filter("AA", 0), build_filter("AB", 5)], ["AA", "CC"]),
        ([build_filter("AB", 1)], ["AB"]),
        ([build_filter("AB", 3)], ["AA", "CC"]),
        ([build_filter("AB", 0, truncate=True)], ["AB"]),
    ],
)
def test_filters_select_tags_regardless_of_earlier_spec(filters, expected_prefixes):
    client = InMemoryClient(PREFIXED_POPULATION)
    client.run_inventory(filters=[build_filter("CC", 0)])
    tags = client.run_inventory(filters=filters)
    assert get_epc_prefixes(tags) == expected_prefixes
    assert {get_epc(tag) for tag in tags} <= set(PREFIXED_POPULATION["epcs"])


def test_state_aware_inventory_uses_client_flags_and_actions():
    client = InMemoryClient(PREFIXED_POPULATION)
    set_s2_to_b = build_filter("AA", 4, flag=3)
    assert get_epc_prefixes(
        client.run_inventory(session=2, filters=[set_s2_to_b], state_aware=(True, True))
    ) == ["AA"]
    assert_sl = build_filter("CC", 0, flag=0)
    assert get_epc_prefixes(
        client.run_inventory(session=2, filters=[assert_sl], state_aware=(False, False))
    ) == ["CC"]
    assert get_epc_prefixes(client.run_inventory(session=2, state_aware=(False, True))) == [
        "AA",
        "AB",
    ]
    # The carrier stays on between inventories, so even S0 persists.
    assert (
        len(client.run_inventory(build_aispec(stop=build_attempt_limit(3), state_aware=()))) == 15
    )


def test_aispec_inherits_reader_config_and_its_later_changes():
    client = InMemoryClient(PREFIXED_POPULATION)
    antenna_2_config = build_antenna_config(filters=[build_filter("CC")], antenna_id=2)
    client.set_config(
        antenna_configurations=[
            antenna_2_config,
            build_antenna_config(filters=[build_filter("AA")]),
        ]
    )
    assert get_epc_prefixes(client.run_inventory(antenna_ids=[1], has_config=False)) == ["AA"]
    assert get_epc_prefixes(client.run_inventory(antenna_ids=[2])) == ["CC"]
    client.start_rospec(build_rospec(build_aispec(has_config=False)))
    client.advance_time(0.05)
    client.set_config(antenna_configurations=[build_antenna_config()])
    assert len(set(map(get_epc, extract_tags(client.advance_time(0.2))))) == 15


def test_antenna_id_0_uses_all_antennas_in_sequence():
    tags = InMemoryClient(5).run_inventory(antenna_ids=[0])
    assert [tag.antenna_id.antenna_id for tag in tags] == sorted([1, 2, 3, 4] * 5)


def test_reads_report_channel_of_latest_hop_event():
    client = InMemoryClient(300)
    client.set_config("Upon_Hopping_To_Next_Channel")
    client.start_rospec(build_rospec(build_aispec(mode_id=3)))
    received, channel = client.advance_time(11), None
    for message in received:
        for hop, _ in extract_events([message], "hopping_event"):
            channel = hop.next_channel_index
        assert all(tag.channel_index.channel_index == channel for tag in extract_tags([message]))
    hops = extract_events(received, "hopping_event")
    assert [hop.next_channel_index for hop, _ in hops[:52]] == [*range(1, 51), 1, 2]
    assert all(
        200 <= later_ms - earlier_ms < 400 for (_, earlier_ms), (_, later_ms) in pairwise(hops)
    )


def test_population_changes_every_round_s_until_last_round():
    population = {"tags": 50, "arrivals_per_round": 40, "departures_per_round": 10}
    client = InMemoryClient(population, rounds=3, serve={"round_s": 5})
    epc_sets = []
    for _ in range(4):
        epc_sets.append(set(map(get_epc, client.run_inventory())))
        client.advance_time(5)
    assert len(epc_sets[0]) == 50 < len(epc_sets[1]) < len(epc_sets[2])
    assert epc_sets[0] - epc_sets[1] and epc_sets[2] == epc_sets[3]


def test_output_is_independent_of_step_size():
    def collect_messages(slice_count):
        client = InMemoryClient(60)
        client.start_rospec(
            build_rospec(
                build_aispec([0], stop=130),
                build_aispec(stop=build_attempt_limit(2), mode_id=2),
                batch_size=7,
            )
        )
        return [
            message for _ in range(slice_count) for message in client.advance_time(2 / slice_count)
        ]

    assert collect_messages(1) == collect_messages(700) != []


def test_every_mode_reads_tags_and_passes_audit(tmp_path):
    client = InMemoryClient(12, trace=tmp_path / "trace.arrows")
    response = client.execute_request(messages.GET_READER_CAPABILITIES())
    (table,) = response.regulatory_capabilities.uhf_band_capabilities.air_protocol_uhfrf_mode_tables
    for entry in table.c1_g2_uhfrf_mode_table_entrys:
        if entry.mode_identifier not in (10, 1000):  # the nominal link has non-standard timing
            tags = client.run_inventory(
                build_aispec(stop=build_attempt_limit(2), mode_id=entry.mode_identifier)
            )
            assert len(tags) == 24
    read_limit = params.TagObservationTrigger(trigger_type=0, number_of_tags=3)
    client.run_inventory(build_aispec(stop=read_limit, filters=[build_filter("30")]))
    client.simulation.close()
    assert audit(tmp_path / "trace.arrows").violations == []
