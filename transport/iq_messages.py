"""The binary messages that carry IQ samples between a reader and the tags (docs/iq.md).

A request contains a burst of transmitted samples, and the range of samples to receive. The response
contains that range. Before and after a burst, the carrier equals its first and last sample.
"""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ..phy.frame_records import COMMAND, REPLY
from .messages import BINARY_MESSAGE_KIND, HEADER_BYTES

MAX_SAMPLES = 500_000
IQ_MESSAGE_KIND = BINARY_MESSAGE_KIND | int.from_bytes(b"\0\0IQ", "little")
# An `action` value with which the reader transmits nothing and the tags' clock does not advance.
RECEIVE_ONLY_ACTION = -1

# The field names are those of the wire protocol.
IQ_REQUEST = np.dtype(
    [
        ("kind", "<i4"),
        ("count", "<i4"),  # number of samples, at least 1
        ("first", "<i8"),  # index of the first sample, counted from time 0
        ("listen_first", "<i8"),  # index of the first sample to receive
        ("listen_count", "<i4"),  # samples to receive; more are returned while tags still reply
        # Fields of a COMMAND that baseband samples cannot carry.
        ("action", "<i4"),
        ("start_ns", "<i8"),
        ("antenna", "<i4"),
        ("frequency_khz", "<i4"),
        ("power_dbm", "<f4"),
        # The previous command and its reply as the reader decoded it. Only the trace uses them.
        ("log_bytes", "<i4"),
        ("log", "u1", 16 + COMMAND.itemsize + REPLY.itemsize),
        ("samples", "<c8", MAX_SAMPLES),
    ],
    align=True,
)
IQ_RESPONSE = np.dtype(
    [
        ("kind", "<i4"),
        ("rate_hz", "<f8"),  # for both directions; the reader takes it from the first response
        ("padding", "u1", HEADER_BYTES - 16),
        ("samples", "<c8", MAX_SAMPLES),
    ],
    align=True,
)
IQ_REQUEST_HEADER_BYTES = IQ_REQUEST.itemsize - 8 * MAX_SAMPLES


class IqTransport(Protocol):
    """The destination of IQ requests: in-process tags, or a client of a tag process."""

    def exchange_bytes(self, request: memoryview, response: memoryview) -> int:
        """Send `request`, receive into `response`, and return the byte count."""
        ...


def create_iq_message(dtype: np.dtype = IQ_REQUEST) -> tuple[NDArray[Any], memoryview]:
    """Return an empty IQ message as a record array for kernels and a byte view for sockets."""
    message = np.zeros(1, dtype)
    message["kind"] = IQ_MESSAGE_KIND
    return message, message.view(np.uint8).data
