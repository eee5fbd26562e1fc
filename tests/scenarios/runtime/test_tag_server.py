"""The wire protocol, the processes at its two ends, and the failure of either process."""

import json
import os
import random
import signal
import struct
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import zmq
from processes import (
    TIMEOUT_S,
    read_endpoint,
    serve_tags,
    start_command,
    wait_for_rounds,
    wait_until,
)

from gen2emu.base.errors import InputError, PeerLostError
from gen2emu.phy.bits import pack_bits, unpack_bits
from gen2emu.reader import Reader, Remote
from gen2emu.scenarios import (
    from_dict,
    load,
    read_results,
    run,
)
from gen2emu.transport.messages import MAX_MESSAGE_BYTES
from gen2emu.transport.server import TransportServer

SMALL_SETTINGS = {
    "rounds": 3,
    "population.tags": 150,
    "population.arrivals_per_round": 20,
    "population.departures_per_round": 20,
}
LONG_RUN_ARGUMENTS = ["warehouse", "--set", "rounds=1000000", "--set", "population.tags=100"]
ONE_TAG_DOCUMENT = {"population": {"epcs": ["E2004216CB60601500951ED6"]}}
HELLO_REQUEST = {"type": "hello", "protocol": 1, "role": "reader"}


@pytest.fixture
def socket_directory():
    """A temporary directory whose path fits a Unix socket address."""
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


@contextmanager
def open_raw_socket(endpoint):
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger, socket.rcvtimeo = 0, TIMEOUT_S * 1000
        socket.connect(endpoint)
        yield socket


def exchange_message(socket, message):
    socket.send(json.dumps(message).encode() if isinstance(message, dict) else message)
    return socket.recv()


def build_request(start_ns, bits, trcal_ns=0, repeat_count=1, proceed=0):
    """Encode one command using only the layout in docs/wire-protocol.md."""
    header = struct.pack("<iiqii", 1, 0, 2**62, 150_000, 100_000)
    timing = (start_ns, 12_500, 25_000, 75_000, trcal_ns)
    entry = struct.pack(
        "<IIqiiiifiibbbb", repeat_count, proceed, *timing, 30, 0, len(bits), 0, 0, 1, 0
    )
    return header + entry + pack_bits(bits).tobytes()


def parse_single_reply(response):
    assert struct.unpack_from("<ii", response) == (1, 1)
    index, start_ns, duration_ns, _, _, length, has_collision = struct.unpack_from(
        "<Iqqffii", response, 24
    )
    assert (index, has_collision, len(response)) == (0, 0, 60 + length // 8)
    return start_ns, duration_ns, unpack_bits(memoryview(response)[60:], length)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"reader.q_estimator": "q-algorithm", "reader.link": "speedway-2", "chip.t1_variation": 1},
        {"reader.q_estimator": "ilcm", "faults.bit_error_rate": 0.005, "reader.target": "dual"},
        {"reader.budget_s": 0.07, "reader.identify": "new", "reader.pause_s": 1},
        {"faults.ack_delay_us": 20, "reader.carrier_in_pause": False, "churn.estimators": []},
        {"reader.access": [{"op": "write", "data": "1F00"}, {"op": "read"}], "reader.session": 1},
        {"reader.identify": "none", "churn.frame": 400_000, "population.tags": 400_000},
    ],
)
def test_run_over_zeromq_equals_in_process_result(settings):
    scenario = load("warehouse", SMALL_SETTINGS | settings)
    with serve_tags(scenario) as server:
        assert run(scenario, tags=server.endpoint) == run(scenario)


def test_tag_server_accepts_requests_built_from_documented_layout():
    with (
        serve_tags(from_dict(ONE_TAG_DOCUMENT)) as server,
        open_raw_socket(server.endpoint) as socket,
    ):
        assert json.loads(exchange_message(socket, HELLO_REQUEST))["type"] == "welcome"
        start_ns, duration_ns, rn16 = parse_single_reply(
            exchange_message(socket, build_request(0, "1" + "0" * 16 + "10000", 200_000))
        )
        assert (start_ns, duration_ns) == (912_500 + 250_000, 575_000)
        epc = parse_single_reply(
            exchange_message(socket, build_request(start_ns + duration_ns + 100_000, "01" + rn16))
        )[2]
        assert f"{int(epc, 2):X}" == "3000E2004216CB60601500951ED6B91F"
        assert (
            "before the end"
            in json.loads(exchange_message(socket, build_request(0, "0000")))["message"]
        )


def test_tag_server_malformed_messages_get_errors_and_next_run_succeeds():
    scenario, rng = load("warehouse", SMALL_SETTINGS), random.Random(1)
    with serve_tags(scenario) as server:
        with open_raw_socket(server.endpoint) as socket:
            for message in [
                build_request(0, "0000"),
                HELLO_REQUEST | {"protocol": 2},
                HELLO_REQUEST | {"reader": "0"},
            ]:
                assert json.loads(exchange_message(socket, message))["type"] == "error"
            exchange_message(socket, HELLO_REQUEST)
            for message in [
                b"",
                b"[1]",
                b"[" * 10**5,
                b"\xff",
                {"type": "round"},
                build_request(0, "0000")[:-1],
            ]:
                assert json.loads(exchange_message(socket, message))["type"] == "error"
            socket.send_multipart([b"two", b"parts"])
            assert json.loads(socket.recv())["type"] == "error"
            for iteration in range(3000):
                bits = "".join(rng.choices("01", k=rng.choice([4, 9, 18, 22, 58, 134])))
                mutated_request = bytearray(
                    build_request(iteration * 10**10, bits, rng.choice([0, 200_000]))
                )
                for _ in range(rng.randrange(4)):
                    mutated_request[
                        rng.choice(
                            [*range(4, 24), *range(28, 32), *range(40, len(mutated_request))]
                        )
                    ] = rng.randrange(256)
                assert exchange_message(socket, bytes(mutated_request))[:1] in (b"\x01", b"{")
        wait_until(lambda: server.lost_run_count)
        assert run(scenario, tags=server.endpoint) == run(scenario)


def test_tag_server_oversized_message_ends_only_current_run():
    scenario = load("warehouse", SMALL_SETTINGS)
    with serve_tags(scenario) as server:
        with open_raw_socket(server.endpoint) as socket:
            exchange_message(socket, HELLO_REQUEST)
            socket.send(bytes(MAX_MESSAGE_BYTES + 1))
            wait_until(lambda: server.lost_run_count)
        assert run(scenario, tags=server.endpoint) == run(scenario)


def test_tag_server_accepts_single_commands_and_rejects_second_reader():
    with serve_tags(from_dict(ONE_TAG_DOCUMENT)) as server:
        for wait_us, expects_reply in [(50, True), (90, False)]:
            with Remote(server.endpoint) as backend:
                reader = Reader(backend, "fm0-256")
                reply = reader.send("ACK", rn16=reader.send("Query")["rn16"], wait_us=wait_us)
                assert (reply is not None) == expects_reply
                with pytest.raises(InputError, match="busy with another reader"):
                    Remote(server.endpoint)
        assert (server.finished_run_count, server.lost_run_count) == (2, 0)


def test_run_with_different_seed_than_server_raises_input_error():
    with (
        serve_tags(load("warehouse", SMALL_SETTINGS)) as server,
        pytest.raises(InputError, match="differ in seed"),
    ):
        run(load("warehouse", SMALL_SETTINGS | {"seed": 2}), tags=server.endpoint)


def test_remote_without_server_raises_peer_lost_error(socket_directory):
    with pytest.raises(
        PeerLostError, match=f"no tag process answered at ipc://{socket_directory}/none"
    ):
        Remote(f"ipc://{socket_directory}/none", wait_s=0)


def test_transport_server_unsafe_endpoints_raise_and_keep_files(socket_directory):
    for endpoint in ["tcp://0.0.0.0:*", "tcp://*:*", "tcp://[::]:*"]:
        with pytest.raises(InputError, match="allow_remote"):
            TransportServer(endpoint)
    (socket_directory / "notes").write_text("content")
    with pytest.raises(InputError, match="not a socket"):
        TransportServer(f"ipc://{socket_directory}/notes")
    for endpoint in [f"ipc://{socket_directory}/tags", "tcp://localhost:*"]:
        with TransportServer(endpoint) as server, pytest.raises(InputError, match="cannot bind"):
            TransportServer(server.endpoint)
    assert [path.read_text() for path in socket_directory.iterdir()] == ["content"]


def test_reader_command_started_before_tags_command_completes(socket_directory):
    arguments = ["warehouse", *(f"--set={key}={value}" for key, value in SMALL_SETTINGS.items())]
    endpoint = f"ipc://{socket_directory}/tags"
    with start_command("reader", *arguments, "--connect", endpoint, "--json") as reader:
        assert "waiting for a tag process" in reader.stderr.readline()
        with start_command("tags", *arguments, "--bind", endpoint, "--once") as tags:
            assert json.load(reader.stdout) == run(load("warehouse", SMALL_SETTINGS)).to_json()
            assert (reader.wait(TIMEOUT_S), tags.wait(TIMEOUT_S)) == (0, 0)
    assert not list(socket_directory.iterdir())


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP])
def test_reader_command_killed_or_stopped_tags_exits_with_3_and_keeps_rounds(
    tmp_path, signal_number
):
    with start_command("tags", *LONG_RUN_ARGUMENTS, "--bind", "tcp://127.0.0.1:*") as tags:
        endpoint = read_endpoint(tags)
        with start_command(
            "reader", *LONG_RUN_ARGUMENTS, "--connect", endpoint, "--out", tmp_path, "--json"
        ) as reader:
            wait_for_rounds(tmp_path)
            tags.send_signal(signal_number)
            stdout, stderr = reader.communicate(timeout=TIMEOUT_S)
    assert reader.returncode == 3 and f"lost the tag process at {endpoint}" in stderr
    assert json.loads(stdout)["rounds"] == read_results(tmp_path).rounds


@pytest.mark.parametrize(
    ("target", "signal_number", "status"),
    [("run", signal.SIGINT, 130), ("run", signal.SIGKILL, -9), ("tags", signal.SIGKILL, 3)],
)
def test_run_command_after_signal_keeps_rounds_and_removes_temporary_files(
    tmp_path, socket_directory, target, signal_number, status
):
    environment = os.environ | {"TMPDIR": str(socket_directory)}
    with start_command("run", *LONG_RUN_ARGUMENTS, "--out", tmp_path, env=environment) as launcher:
        wait_for_rounds(tmp_path)
        (child,) = psutil.Process(launcher.pid).children()
        (launcher if target == "run" else child).send_signal(signal_number)
        # The child shares this pipe, so end of file implies that it has exited too.
        stderr = launcher.communicate(timeout=TIMEOUT_S)[1]
    assert launcher.returncode == status and "Traceback" not in stderr
    assert not list(socket_directory.iterdir())
    result = read_results(tmp_path)
    assert len(result.rounds) >= 3 and not result.complete
