"""The public names for custom tag commands, which `phy/` and `tags/` implement."""

from ..phy.custom_commands import Fields as Fields, TagCommand as TagCommand
from ..phy.declarations import BitVector as BitVector
from ..tags.commands.batch import TagBatch as TagBatch, TagReplies as TagReplies
from ..tags.hashing import (
    compute_epc_keys as compute_epc_keys,
    hash_key as hash_key,
    hash_keys as hash_keys,
)
