"""Transfers a site's per-tag statistics over the control channel, in pages."""

import base64
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ....tags.state import TAG_LINK
from ..control import ControlChannel, EvidencePage
from .state import EXPOSURE
from .tag_schedule import SCHEDULED_ITEM, TagSchedule

_PAGE_BYTES = 2_000_000


class Evidence(NamedTuple):
    """The statistics from which each tag's outcome is derived.

    Attributes:
        schedule: Every tag of the site.
        links: TAG_LINK records, by tag and reader.
        exposures: EXPOSURE records, by tag and reader.
        collisions: Number of collided slots, by reader.
        captures: Number of collided slots in which one reply was captured, by reader.
    """

    schedule: TagSchedule
    links: NDArray[Any]
    exposures: NDArray[Any]
    collisions: list[int]
    captures: list[int]


def encode_evidence_page(evidence: Evidence, byte_offset: int) -> EvidencePage:
    """Return the page at `byte_offset` in the concatenation of the evidence's arrays."""
    content = b""
    for array in (*evidence.schedule, evidence.links, evidence.exposures):
        remainder = array.reshape(-1).view(np.uint8)[max(byte_offset, 0) :]
        content += remainder[: _PAGE_BYTES - len(content)].tobytes()
        byte_offset -= array.nbytes
    return {
        "bytes": base64.b64encode(content).decode(),
        "last": len(content) < _PAGE_BYTES,
        "shape": evidence.schedule.epcs.shape,
        "collisions": evidence.collisions,
        "captures": evidence.captures,
    }


def fetch_evidence(control: ControlChannel, reader_count: int) -> Evidence:
    """Request every page through `control` and rebuild the arrays."""
    content = bytearray()
    while True:
        page = control.request_evidence_page(len(content))
        content += base64.b64decode(page["bytes"])
        if page["last"]:
            break
    tag_count, epc_byte_count = page["shape"]
    arrays, offset = [], 0
    for dtype, shape in [
        (SCHEDULED_ITEM, (tag_count,)),
        (np.dtype(np.uint8), (tag_count, epc_byte_count)),
        (np.dtype(np.uint8), (tag_count,)),
        (TAG_LINK, (tag_count, reader_count)),
        (EXPOSURE, (tag_count, reader_count)),
    ]:
        arrays.append(np.frombuffer(content, dtype, math.prod(shape), offset).reshape(shape))
        offset += arrays[-1].nbytes
    *schedule, links, exposures = arrays
    return Evidence(TagSchedule(*schedule), links, exposures, page["collisions"], page["captures"])
