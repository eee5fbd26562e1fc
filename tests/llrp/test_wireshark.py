"""The reader's output, checked by Wireshark's LLRP dissector."""

import shutil
import subprocess

import pytest
from llrp_client import (
    ALL_FIELDS,
    InMemoryClient,
    build_access_spec,
    build_aispec,
    build_filter,
    build_gpi_trigger,
    build_rospec,
    extract_tags,
    load_recorded_message,
    split_frames,
)
from llrp_invalid_requests import READ_OP_SPEC, REJECTED_CASES
from llrpkit.protocol import (
    decode_message,
    messages,
    params,
)
from llrpkit.protocol.enums import NotificationEventType

needs_tshark = pytest.mark.skipif(not shutil.which("tshark"), reason="tshark is not installed")
# Wireshark 4.0 omits the two-byte length of a ReaderID from its count, for any reader.
IDENTIFICATION_LENGTH_ERROR = (
    "Expert Info (Error/Malformed): "
    "Incorrect length of parameter: 13 bytes decoded, but 15 bytes claimed."
)


def get_dissector_errors(sent_frames, directory):
    (directory / "sent.txt").write_text(
        "".join(f"0000 {frame.hex(' ')}\n" for frame in sent_frames)
    )
    subprocess.run(["text2pcap", "-q", "-T", "5084,40000", "sent.txt", "sent.pcap"], cwd=directory)
    columns = ["-T", "fields", "-e", "llrp.type", "-e", "_ws.expert"]
    command = ["tshark", "-n", "-r", directory / "sent.pcap", *columns]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    rows = [line.split("\t") for line in lines]
    assert [int(message_type) for message_type, _ in rows] == [
        decode_message(frame).MESSAGE_TYPE for frame in sent_frames
    ]
    return [expert_info for _, expert_info in rows if expert_info]


@needs_tshark
def test_wireshark_dissects_output_without_errors(tmp_path):
    population = {"epcs": ["AB" * 12, "CD" * 16], "kill_password": "00000001"}
    client = InMemoryClient(population, gpi=[{"at_s": 0.01}])
    client.set_config(*NotificationEventType.__members__, gpi_ports=[1])
    payload = params.C1G2LockPayload(data_field=4)
    writes = [
        llrp_type(mb=3, write_data=[1, 2])
        for llrp_type in (params.C1G2Write, params.C1G2BlockWrite)
    ]
    other_op_specs = [
        params.C1G2BlockErase(mb=3, word_count=1),
        params.C1G2Lock(c1_g2_lock_payloads=[payload]),
    ]
    client.enable_spec(
        build_access_spec(READ_OP_SPEC, *writes, *other_op_specs, params.C1G2Kill(kill_password=1))
    )
    memory_selectors = [params.C1G2EPCMemorySelector(enable_crc=True, enable_pc_bits=True)]
    fields = ALL_FIELDS | {"air_protocol_epc_memory_selectors": memory_selectors}
    client.enable_spec(
        build_rospec(
            build_aispec(filters=[build_filter("")]),
            start=build_gpi_trigger(),
            stop=300,
            fields=fields,
        )
    )
    assert len(extract_tags(client.advance_time(0.4))) == 2
    client.dispatcher.reject_second_client()
    client.dispatcher.send_keepalive()
    request_types = (
        messages.GET_READER_CAPABILITIES,
        messages.GET_READER_CONFIG,
        messages.GET_ROSPECS,
        messages.GET_ACCESSSPECS,
    )
    for request in (
        *(llrp_type() for llrp_type in request_types),
        messages.GET_REPORT(),
        *(case[0] for case in REJECTED_CASES),
    ):
        client.send_request(request)
    client.send_request(messages.CLOSE_CONNECTION())

    sent_frames = list(split_frames(client.output))
    assert get_dissector_errors(sent_frames, tmp_path) in ([], [IDENTIFICATION_LENGTH_ERROR])


@needs_tshark
def test_wireshark_reports_same_identification_error_for_recorded_reader(shared, tmp_path):
    recorded_response = load_recorded_message(
        shared, "GetReaderConfigResponse", messages.GET_READER_CONFIG_RESPONSE
    )
    emulated = InMemoryClient().execute_request(messages.GET_READER_CONFIG())
    assert get_dissector_errors([emulated.to_bytes()], tmp_path) == get_dissector_errors(
        [recorded_response.to_bytes()], tmp_path
    )
