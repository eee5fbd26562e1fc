"""CPU cache prefetch for tag records.

Slots access tags in random order, so in a large population each access would miss the cache.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ..base.kernel import inline
from ..phy.commands import Bank
from .memory import get_bank_offset
from .state import TagArrays, count_addressed_tags, get_addressed_tag_index

_PREFETCH_DISTANCE = 12
_LLVM_PREFETCH_OPTIONS = (0, 3, 1)  # for a read, into every cache level, data cache


@intrinsic
def _prefetch_address(typing_context: Any, address: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))
        options = [context.get_constant(types.int32, option) for option in _LLVM_PREFETCH_OPTIONS]
        operands = [pointer, *options]
        function_type = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], function_type)
        builder.call(function, operands)

    return types.void(types.int64), generate_code


@inline
def _prefetch_span(rows: Any, row_index: int, byte_offset: int, byte_count: int) -> None:
    address = np.int64(rows.ctypes.data) + row_index * rows.strides[0] + byte_offset
    _prefetch_address(address)  # pyright: ignore[reportCallIssue]
    _prefetch_address(address + byte_count - 1)  # pyright: ignore[reportCallIssue]


@inline
def prefetch_tag(tags: TagArrays, index: int, bank: int) -> None:
    """Prefetch the record of tag `index`, and the first 128 bits of its `bank`."""
    _prefetch_span(tags.tags, index, 0, tags.tags.strides[0])
    _prefetch_span(tags.memory, index, get_bank_offset(tags, bank), 16)


@inline
def prefetch_addressed_tag(tags: TagArrays, position: int) -> None:
    """Prefetch a tag after `position` in the selected partition, whose tags are not contiguous."""
    next_position = position + _PREFETCH_DISTANCE
    if tags.settings[0].tid_index_key and next_position < count_addressed_tags(tags):
        prefetch_tag(tags, get_addressed_tag_index(tags, next_position), Bank.TID.value)
