"""Starts gen2emu processes, and a tag server in a thread, for tests of the transport."""

import subprocess
import sys
import threading
import time
from contextlib import contextmanager

from gen2emu.scenarios.runtime.tag_server import TagServer
from gen2emu.transport.server import TransportServer

TIMEOUT_S = 300  # long enough for a loaded machine to compile, so only a hang reaches it


@contextmanager
def start_command(*arguments, **popen_options):
    """Run `gen2emu arguments...` with piped output, and kill it when the context exits."""
    command = [sys.executable, "-m", "gen2emu.cli", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes, **popen_options) as process:
        try:
            yield process
        finally:
            process.kill()


def read_endpoint(tag_process):
    """Block until a `gen2emu tags` process prints its endpoint, and return it."""
    return next(line.split()[-1] for line in tag_process.stderr if "listening on" in line)


def wait_until(condition):
    deadline_s = time.monotonic() + TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.02)


def wait_for_rounds(output_directory, round_count=3):
    """Block until a run has stored `round_count` rounds in `output_directory`."""
    path = output_directory / "results.jsonl"
    wait_until(lambda: path.exists() and path.read_bytes().count(b"\n") > round_count)


@contextmanager
def serve_tags(scenario, endpoint="tcp://127.0.0.1:*"):
    """Yield a TagServer for `scenario` that runs in a thread."""
    stop_event = threading.Event()
    with TransportServer(endpoint) as transport:
        server = TagServer(scenario, transport)
        thread = threading.Thread(target=server.serve_until, args=(stop_event.is_set,))
        thread.start()
        try:
            yield server
        finally:
            stop_event.set()
            thread.join()
