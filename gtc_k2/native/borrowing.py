"""Views that hold no reference to their memory.

Numba counts a reference for each array of a tuple whenever that is passed or unpacked. The counts are atomic, and cost
a short utterance a tenth of its time; more where threads share the arrays.
"""

from typing import Any

from numba import types
from numba.extending import intrinsic


@intrinsic
def borrowed(typing: Any, argument: Any) -> Any:
    """An argument of the calling function, with uncounted arrays. None of them may outlive that function's call."""
    return argument(argument), lambda context, builder, _, values: without_owners(context, builder, argument, values[0])


def without_owners(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Emit the code that makes the arrays in nested tuples forget who owns their memory."""
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        array.meminfo = array.meminfo.type(None)
        return array._getvalue()
    for index, member in enumerate(kind if isinstance(kind, types.BaseTuple) else ()):
        view = without_owners(context, builder, member, builder.extract_value(value, index))
        value = builder.insert_value(value, view, index)
    return value
