"""The query tree, with a Select for each EPC prefix. It needs only standard commands."""

from collections import defaultdict

from ..reader_protocols import ProtocolReader, ProtocolStalled, SlotOutcome
from ..tag_selection import SEL_SET, SL_TARGET
from .base import IdentificationProtocol, QueryFields

_EPC_BANK, _EPC_BIT_ADDRESS = 1, 32
_MAX_PREFIX_BITS = 96
_COLLIDED = SlotOutcome.COLLIDED


class QueryTree(IdentificationProtocol):
    """Queries the tags with an EPC prefix, and after a collision both extensions of that prefix."""

    uses_sl = True

    def __init__(self) -> None:
        # By antenna. A walk can outlast a dwell, and resumes in the next.
        self._prefix_stacks = defaultdict[int, list[str]](list)

    def read_tags(self, reader: ProtocolReader, query: QueryFields) -> None:
        prefixes, query = self._prefix_stacks[reader.antenna_index], query | {"sel": SEL_SET}
        if not prefixes:
            prefixes.append("")
        while prefixes:
            prefix = prefixes[-1]
            reader.send(
                "Select", target=SL_TARGET, bank=_EPC_BANK, pointer=_EPC_BIT_ADDRESS, mask=prefix
            )
            if reader.read_slot("Query", q=0, **query) is not _COLLIDED:
                prefixes.pop()
            elif len(prefix) < _MAX_PREFIX_BITS:
                prefixes[-1:] = prefix + "1", prefix + "0"
            else:  # no prefix separates these tags
                prefixes.pop()
                inventory = reader.identify(sel="sl", reset=False, expected=2)
                if inventory.incomplete and reader.remaining_us:
                    raise ProtocolStalled(inventory.incomplete)
