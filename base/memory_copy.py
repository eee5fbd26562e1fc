"""memcpy for kernels. Python cannot call these functions.

numba compiles a record assignment, or a loop over bytes, to one load and one store for each byte,
which is slow to compile and to run.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic


def _generate_memcpy(context: Any, builder: Any, destination: Any, source: Any, size: Any) -> None:
    pointer_type = context.get_value_type(types.voidptr)
    operands = [builder.bitcast(pointer, pointer_type) for pointer in (destination, source)]
    operands += [size, ir.IntType(1)(0)]  # not volatile
    operand_types = [operand.type for operand in operands]
    function_type = ir.FunctionType(ir.VoidType(), operand_types)
    function = builder.module.declare_intrinsic("llvm.memcpy", operand_types[:3], function_type)
    builder.call(function, operands)


def _copy_record(typing_context: Any, destination: Any, source: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        size = context.get_constant(types.intp, source.size)
        _generate_memcpy(context, builder, arguments[0], arguments[1], size)

    return (types.void(destination, source), generate_code) if destination == source else None


def _copy_bytes(
    typing_context: Any,
    destination: Any,
    destination_offset: Any,
    source: Any,
    source_offset: Any,
    byte_count: Any,
) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        destination_pointer, source_pointer = (
            builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])
            for array_type, array, offset in (
                (destination, *arguments[:2]),
                (source, *arguments[2:4]),
            )
        )
        _generate_memcpy(context, builder, destination_pointer, source_pointer, arguments[4])

    return types.void(destination, types.intp, source, types.intp, types.intp), generate_code


# copy_record(destination, source): two different records of one dtype.
copy_record: Any = intrinsic(_copy_record)
# copy_bytes(destination, destination_offset, source, source_offset, byte_count): two different
# contiguous uint8 arrays. Bounds are not checked.
copy_bytes: Any = intrinsic(_copy_bytes)
