"""A child process that cannot outlive its parent. This module has no slow imports.

The child reads one line of JSON, responds with one line, and exits when its standard input closes.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from threading import Event, Thread
from typing import Any

_EXIT_TIMEOUT_S = 4.0
_STATUS_POLL_INTERVAL_S = 0.5
_MAX_STOPPED_POLLS = 6


class ChildProcess:
    """The parent's handle to a child that runs `python -m module arguments...`.

    A child that stays stopped, as by SIGSTOP, is killed, so that its peers see a disconnection.
    """

    def __init__(self, module: str, *arguments: str) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # only the parent gets SIGINT, and it then ends the child
        )
        self._terminated_event = Event()
        self._watchdog = Thread(target=self._kill_if_stopped, daemon=True)
        self._watchdog.start()

    def _kill_if_stopped(self) -> None:
        """Count polls instead of seconds, so that suspending the parent too has no effect."""
        stopped_poll_count = 0
        while not self._terminated_event.wait(_STATUS_POLL_INTERVAL_S):
            is_stopped = _is_process_stopped(self._process.pid)
            stopped_poll_count = stopped_poll_count + 1 if is_stopped else 0
            if stopped_poll_count == _MAX_STOPPED_POLLS:
                self._process.kill()

    def send_launch_config(self, config: Mapping[str, object]) -> str:
        """Send `config` and return the child's response line, which is empty if it has exited."""
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(config).encode() + b"\n")
            self._process.stdin.flush()
        return self._process.stdout.readline().decode().strip()

    def is_alive(self) -> bool:
        """Return whether the child is still running."""
        return self._process.poll() is None

    def close_stdin(self) -> None:
        """Close the child's standard input, which signals it to exit."""
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.close()

    def terminate_process(self, graceful: bool) -> None:
        """Kill the child. If `graceful`, first wait up to _EXIT_TIMEOUT_S for it to exit."""
        try:
            if graceful:
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(_EXIT_TIMEOUT_S)
        finally:
            self._process.kill()
            self._terminated_event.set()
            self._watchdog.join()
            with suppress(BrokenPipeError):
                self._process.__exit__(None, None, None)


def _is_process_stopped(process_id: int) -> bool:
    import psutil

    try:
        return psutil.Process(process_id).status() == psutil.STATUS_STOPPED
    except psutil.Error:  # it has exited
        return False


def read_launch_config(on_stdin_closed: Callable[[], object]) -> Any:
    """In the child, return the parent's JSON message, or None if the parent exited without one.

    A background thread calls `on_stdin_closed` when the parent later exits or closes the pipe.
    """
    sys.stdout = sys.stderr  # what a plug-in prints is not the response
    line = sys.stdin.buffer.readline()
    if not line.endswith(b"\n"):
        return None
    # On Windows, loading a library such as scipy queries descriptor 0, which blocks while another
    # thread reads from it. So the pipe moves to a private descriptor.
    pipe_descriptor = os.dup(0)
    with Path(os.devnull).open("rb") as null_device:
        os.dup2(null_device.fileno(), 0)

    def wait_for_eof() -> None:
        while os.read(pipe_descriptor, 1):
            pass
        on_stdin_closed()

    Thread(target=wait_for_eof, daemon=True).start()
    return json.loads(line)


def send_launch_response(line: str) -> None:
    """In the child, send the one line that the parent reads."""
    print(line, file=sys.__stdout__, flush=True)
    os.dup2(2, 1)  # the parent reads no more, so native code that prints could fill the pipe
