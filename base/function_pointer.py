"""Call a C function pointer from a kernel. Python cannot call this function."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic


def _call_function_pointer(typing_context: Any, address: Any, record: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer_type = context.get_value_type(types.voidptr)
        function_type = ir.FunctionType(ir.IntType(64), [pointer_type])
        function = builder.inttoptr(arguments[0], function_type.as_pointer())
        return builder.call(function, [builder.bitcast(arguments[1], pointer_type)])

    return types.int64(types.int64, record), generate_code


# call_function_pointer(address, record): call `int64_t f(void *)` with the address of `record`.
call_function_pointer: Any = intrinsic(_call_function_pointer)
