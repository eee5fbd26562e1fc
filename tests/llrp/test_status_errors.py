"""Responses to invalid and unsupported requests."""

import pytest
from hypothesis import given, settings, strategies as st
from llrp_client import (
    InMemoryClient,
    build_access_spec,
    build_aispec,
    build_antenna_config,
    build_attempt_limit,
    build_filter,
    build_rospec,
    build_target_tag,
)
from llrp_invalid_requests import READ_OP_SPEC, REJECTED_CASES, build_add_request
from llrpkit.protocol import (
    UnknownMessage,
    messages,
    params,
)


def test_invalid_field_status_has_nested_parameter_errors():
    status = (
        InMemoryClient()
        .send_request(messages.ADD_ROSPEC(ro_spec=build_rospec(build_aispec(power_index=82))))
        .llrp_status
    )
    assert status.error_description == (
        "ROSpec/AISpec/InventoryParameterSpec/AntennaConfiguration/RFTransmitter: "
        "TransmitPower is 82, but the power table's indices are 1 to 81."
    )
    chain, error = [], status
    while error.parameter_error:
        error = error.parameter_error
        chain.append((error.parameter_type, error.error_code))
    assert status.status_code == 100
    assert chain == [(177, 200), (183, 200), (186, 200), (222, 200), (224, 201)]
    assert error.field_error == params.FieldError(field_num=2, error_code=301)


@pytest.mark.parametrize(("llrp_request", "code", "inner_code", "expected_text"), REJECTED_CASES)
def test_invalid_request_is_rejected_without_state_change(
    llrp_request, code, inner_code, expected_text
):
    client = InMemoryClient(0)
    client.start_rospec(build_rospec(spec_id=1))
    client.execute_request(build_add_request(ro_spec_id=2))
    client.enable_spec(build_rospec(spec_id=3))
    error = status = client.send_request(llrp_request).llrp_status
    while getattr(error, "parameter_error", None):
        error = error.parameter_error
    error = error.field_error or error
    assert status.status_code.name == code and expected_text in status.error_description
    assert inner_code is None or error.error_code.name == inner_code
    assert client.get_rospec_states() == ["Active", "Disabled", "Inactive"]


def test_later_protocol_version_is_rejected_and_identification_exists():
    client = InMemoryClient()
    response = client.send_request(
        UnknownMessage(msg_type=46).to_bytes(77, version=2)
    )  # GET_SUPPORTED_VERSION
    assert (type(response), response.protocol_version) == (messages.ERROR_MESSAGE, 2)
    assert response.llrp_status.status_code.name == "M_UnsupportedVersion"
    assert (
        len(
            client.execute_request(
                messages.GET_READER_CONFIG(requested_data=1)
            ).identification.reader_id
        )
        == 8
    )


def test_acknowledgement_messages_get_no_response():
    client = InMemoryClient()
    error = messages.ERROR_MESSAGE(llrp_status=params.LLRPStatus(status_code=100))
    for message in (messages.ENABLE_EVENTS_AND_REPORTS(), messages.KEEPALIVE_ACK(), error):
        assert (client.send_request(message), client.pop_messages()) == (None, [])


def test_deeply_nested_parameters_are_rejected():
    body = b""
    while len(body) < 60_000:
        body = (289).to_bytes(2) + (8 + len(body)).to_bytes(2) + bytes(4) + body
    status = InMemoryClient().send_request(UnknownMessage(msg_type=26, payload=body)).llrp_status
    assert status.status_code.name == "M_UnexpectedParameter"


VALID_REQUESTS = [
    build_add_request(
        build_rospec(
            build_aispec(
                [0], build_attempt_limit(2), power_index=9, filters=[build_filter("30", 0)]
            ),
            start="immediate",
        )
    ),
    build_add_request(
        build_rospec(
            build_aispec(state_aware=(0, 0), filters=[build_filter("30", 0, flag=0)]),
            start=params.PeriodicTriggerValue(),
        )
    ),
    build_add_request(
        build_access_spec(
            READ_OP_SPEC,
            params.C1G2Write(mb=1, write_data=[1]),
            targets=[build_target_tag("E2", 2, 0)],
        )
    ),
    messages.SET_READER_CONFIG(
        antenna_configurations=[build_antenna_config(power_index=3, sensitivity_index=2)]
    ),
]


@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 200), st.integers(0, 255)), max_size=6))
def test_corrupted_requests_get_responses_and_accepted_specs_run(mutations):
    client = InMemoryClient(2)
    requests = [bytearray(request.to_bytes(77)) for request in VALID_REQUESTS]
    for request_index, offset, value in mutations:
        requests[request_index][10 + offset % (len(requests[request_index]) - 10)] = value
    for request in requests:
        assert client.send_request(bytes(request))
        client.execute_request(messages.ENABLE_ROSPEC(ro_spec_id=0))
        client.execute_request(messages.ENABLE_ACCESSSPEC(access_spec_id=0))
    client.advance_time(0.02)
    client.execute_request(messages.GET_ROSPECS())
    client.execute_request(messages.GET_READER_CONFIG())
