"""Compile the two kernels that every recording needs at the same time, in two processes."""

import subprocess
import sys
from typing import Any

import numpy as np
from numba.core import event

from ..iq.reply_demodulator import DEMODULATION_RESULT
from .detection.command_detector import CommandDetector
from .detection.records import ROW, create_decoder_state
from .detection.reply_detector import detect_replies
from .recording import Recording

_IDLE_RECORDING = Recording("idle carrier", (np.ones(64, np.complex64),), 2e6)


class _ChildStarter(event.Listener):
    """Runs this module in a child process when compilation starts, which implies a cache miss."""

    child: "subprocess.Popen[bytes] | None" = None

    def on_start(self, event: Any) -> None:
        self.child = self.child or subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,  # if it fails, this process compiles the kernel itself
        )

    def on_end(self, event: Any) -> None:
        pass


def compile_decoder_kernels() -> None:
    """Load `detect_replies`. If it is not cached, a child compiles `find_commands` meanwhile."""
    starter, rows = _ChildStarter(), np.zeros(0, ROW)
    state = create_decoder_state(_IDLE_RECORDING), np.zeros(1, DEMODULATION_RESULT)
    buffers = np.zeros(2, np.complex128), np.zeros(2), rows
    try:
        with event.install_listener("numba:compile", starter):
            detect_replies(_IDLE_RECORDING.read_samples(0, 0), rows, *state, *buffers)
        if starter.child:
            starter.child.wait()
    finally:
        if starter.child:
            starter.child.kill()


if __name__ == "__main__":
    detector = CommandDetector(_IDLE_RECORDING.name, create_decoder_state(_IDLE_RECORDING))
    detector.detect_commands(_IDLE_RECORDING.read_samples(0, 64), is_first_chunk=False)
