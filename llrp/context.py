"""The objects that the specs of one reader share."""

from dataclasses import dataclass

from llrpkit.protocol import params

from ..device.virtual_reader import VirtualReader
from .access_specs import AccessSpecManager
from .capabilities import Capabilities
from .config import ReaderConfig
from .send_queue import SendQueue
from .tag_reports import ReportBuffer


@dataclass(frozen=True)
class ReaderContext:
    """A served reader, with its LLRP configuration and output."""

    reader: VirtualReader
    capabilities: Capabilities
    config: ReaderConfig
    send_queue: SendQueue
    reports: ReportBuffer
    access_specs: AccessSpecManager

    def get_connected_antenna_ids(self, aispec: params.AISpec) -> list[int]:
        """Return the connected antennas that `aispec` lists, in order and without duplicates."""
        antennas = self.reader.antennas
        antenna_ids = antennas if 0 in aispec.antenna_ids else dict.fromkeys(aispec.antenna_ids)
        return [antenna_id for antenna_id in antenna_ids if antenna_id in antennas]


def get_aispecs(rospec: params.ROSpec) -> list[params.AISpec]:
    return [spec for spec in rospec.spec_parameters if isinstance(spec, params.AISpec)]
