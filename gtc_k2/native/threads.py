"""Runs a kernel on as many threads as torch may use.

Torch's OpenMP threads spin for milliseconds after each of its operations, and threads of our own would
have to share their cores, at half the speed. So where torch has OpenMP, its threads do our work.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gtc_k2.native.borrowing import without_owners
from gtc_k2.native.openmp import parallel_address

OpenMpTeam = tuple[int, int]  # the address of GOMP_parallel, and the number of threads


def share_tasks(kernel: Callable[..., bool], useful_threads: int, *arguments: object) -> None:
    """Run a kernel of the form ``def kernel(team, *arguments): return on_team(team, body, arguments)``.

    Each thread runs ``body(counter, *arguments)``, which takes task numbers from `next_task`. Unless
    ``useful_threads`` is 2 or more, the caller's thread does all the work.
    """
    counter = np.zeros(1, np.int64)
    threads = torch.get_num_threads() if useful_threads > 1 else 1
    if threads == 1:
        failed = kernel((0, 1), counter, *arguments)
    elif address := parallel_address():
        # Always the full team: GNU OpenMP ends the threads that a smaller one leaves out, and creates them again
        # for torch's next operation. A thread that finds no task returns at once.
        failed = kernel((address, threads), counter, *arguments)
    else:
        pool = _python_threads(os.getpid(), threads)
        runs = [pool.submit(kernel, (0, 1), counter, *arguments) for _ in range(min(useful_threads, threads))]
        failed = sum(run.result() for run in runs) > 0
    if failed:
        raise MemoryError("a kernel could not allocate its work space")


@cache
def _python_threads(process: int, threads: int) -> ThreadPoolExecutor:
    """One pool for each process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(threads, "gtc_k2")


@intrinsic
def next_task(typing: Any, counter: Any) -> Any:
    """Take the next number from a counter that threads share."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = context.make_array(counter)(context, builder, values[0]).data
        return builder.atomic_rmw("add", address, context.get_constant(types.int64, 1), "monotonic")

    return types.int64(counter), generate


@intrinsic
def on_team(typing: Any, team: Any, body: Any, arguments: Any) -> Any:
    """Run the helper ``body(*arguments)`` on each thread of an `OpenMpTeam`, and return whether one failed."""
    call = body.get_call_type(typing, tuple(arguments), {})

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convention = context.call_conv
        # A helper hands its errors up to its caller, which must therefore follow Numba's calling convention.
        caller = _local_function(builder, convention.get_function_type(types.none, [arguments]))
        inside = ir.IRBuilder(caller.append_basic_block())
        (given,) = convention.decode_arguments(inside, [arguments], caller)
        context.get_function(body, call)(inside, cgutils.unpack_tuple(inside, given))
        convention.return_native_none(inside)

        flag = ir.IntType(32)
        pointer = cgutils.voidptr_t
        views = without_owners(context, builder, arguments, values[2])
        shared = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, [views, flag(0)]))

        task = _local_function(builder, ir.FunctionType(ir.VoidType(), [pointer]))
        inside = ir.IRBuilder(task.append_basic_block())
        seen = inside.bitcast(task.args[0], shared.type)
        given = inside.load(cgutils.gep_inbounds(inside, seen, 0, 0))
        status, _ = convention.call_function(inside, caller, types.none, [arguments], [given])
        with inside.if_then(status.is_error):
            inside.store(flag(1), cgutils.gep_inbounds(inside, seen, 0, 1))
        inside.ret_void()

        address, threads = cgutils.unpack_tuple(builder, values[0])
        data = builder.bitcast(shared, pointer)
        with builder.if_else(builder.icmp_signed(">", threads, threads.type(1))) as (several, one):
            with several:
                kind = ir.FunctionType(ir.VoidType(), [task.type, pointer, flag, flag])
                builder.call(
                    builder.inttoptr(address, kind.as_pointer()), [task, data, builder.trunc(threads, flag), flag(0)]
                )
            with one:
                builder.call(task, [data])
        return builder.icmp_signed("!=", builder.load(cgutils.gep_inbounds(builder, shared, 0, 1)), flag(0))

    return types.boolean(team, body, arguments), generate


def _local_function(builder: Any, kind: Any) -> Any:
    function = ir.Function(builder.module, kind, builder.module.get_unique_name("task"))
    function.linkage = "internal"
    return function
