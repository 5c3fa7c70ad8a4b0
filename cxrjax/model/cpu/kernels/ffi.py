"""Handlers for XLA's foreign function interface (FFI), which run a kernel on XLA's threads."""

import inspect
from collections.abc import Callable
from typing import Any, get_args

from llvmlite import ir

from cxrjax.model.cpu.kernels.language import (
    BUILDER,
    INT32,
    INT64,
    POINTER,
    Buffer,
    Call,
    Value,
    iterate_range,
    run_if,
)

# The version of jaxlib's `xla/ffi/api/c_api.h` that has the following offsets and constants. Each handler
# reports it, and XLA refuses the handler unless it supports that version.
FFI_VERSION = 0, 3
_FRAME_EXTENSION, _FRAME_API, _FRAME_CONTEXT = 8, 16, 24
_FRAME_ARGUMENT_COUNT, _FRAME_ARGUMENTS, _FRAME_RESULTS = 56, 72, 112
_EXTENSION_TYPE, _EXTENSION_METADATA, _METADATA_VERSION_AND_TRAITS = 8, 24, 24
_BUFFER_DTYPE, _BUFFER_DATA, _BUFFER_DIMS = 16, 24, 40
_API_DESTROY_ERROR, _API_SCHEDULE_TASK = 64, 136
_METADATA_EXTENSION_TYPE, _BFLOAT16_DTYPE = 1, 16

# The fields of a job, which the threads of one call share.
_FRAME, _KERNEL, _PART_COUNT, _STARTED_COUNT, _FINISHED_COUNT, _REFERENCE_COUNT, _JOB_SIZE = range(0, 56, 8)


def _get_field(struct: Any, offset: Value | int) -> Any:
    index = offset.llvm if isinstance(offset, Value) else INT64(offset)
    return BUILDER.get().gep(struct, [index], source_etype=ir.IntType(8))


def _load_field(struct: Any, offset: Value | int, field_type: Any = POINTER) -> Any:
    return BUILDER.get().load(_get_field(struct, offset), typ=field_type)


def _add_atomically(struct: Any, offset: int, amount: int) -> Value:
    """Add `amount` to a field, and return its previous value."""
    return Value(BUILDER.get().atomic_rmw("add", _get_field(struct, offset), INT64(amount), "acq_rel"))


def _call_field(struct: Any, offset: int, *arguments: Any) -> Any:
    """Call the function that a field points to. Its result, if it has one, is a pointer."""
    signature = ir.FunctionType(POINTER, [argument.type for argument in arguments])
    return BUILDER.get().call(_load_field(struct, offset, signature.as_pointer()), arguments)


def _call_with_struct(api: Any, offset: int, *fields: Any) -> Any:
    """Call a function of XLA's `api`, whose argument is a struct of its size, no extension, and `fields`."""
    builder = BUILDER.get()
    values = INT64(8 * (2 + len(fields))), POINTER(None), *fields
    with builder.goto_entry_block():
        struct = builder.alloca(INT64, len(values))
    struct.type = POINTER
    for index, value in enumerate(values):
        builder.store(value, _get_field(struct, 8 * index))
    return _call_field(api, offset, struct)


def _begin_function(module: ir.Module, name: str, *parameter_types: Any) -> ir.Function:
    """Add a function that returns a pointer, and direct the following instructions into it."""
    function = ir.Function(module, ir.FunctionType(POINTER, parameter_types), name)
    function.attributes.add("nounwind")
    function.attributes.add("noinline")
    BUILDER.set(ir.IRBuilder(function.append_basic_block()))
    return function


def _load_buffer(frame: Any, index: int, rank: int, is_mixed: bool) -> Buffer:
    """Return item `index` of the call's arguments, followed by its results."""
    argument_count = Value(_load_field(frame, _FRAME_ARGUMENT_COUNT, INT64))
    argument = _get_field(_load_field(frame, _FRAME_ARGUMENTS), 8 * index)
    result = _get_field(_load_field(frame, _FRAME_RESULTS), 8 * (index - argument_count))
    struct = _load_field(BUILDER.get().select((argument_count > index).llvm, argument, result), 0)
    dims = _load_field(struct, _BUFFER_DIMS)
    shape = [Value(_load_field(dims, 8 * axis, INT64)) for axis in range(rank)]
    is_bfloat16 = Value(_load_field(struct, _BUFFER_DTYPE, INT32)).compare_value("==", _BFLOAT16_DTYPE)
    return Buffer(_load_field(struct, _BUFFER_DATA), shape, is_bfloat16 if is_mixed else None)


def _emit_remaining_parts(job: Any) -> None:
    """Run the parts of `job` that no other thread has started."""
    part_count = Value(_load_field(job, _PART_COUNT, INT64))
    for _ in iterate_range(part_count):
        part = _add_atomically(job, _STARTED_COUNT, 1)
        with run_if(part < part_count):
            _call_field(job, _KERNEL, _load_field(job, _FRAME), part.llvm)
            _add_atomically(job, _FINISHED_COUNT, 1)


def _emit_release(job: Any) -> None:
    builder = BUILDER.get()
    with run_if(_add_atomically(job, _REFERENCE_COUNT, -1) < 2):
        builder.call(
            builder.module.declare_intrinsic("free", (), ir.FunctionType(ir.VoidType(), [POINTER])), [job]
        )


def emit_dispatcher(module: ir.Module) -> ir.Function:
    """Add the function that runs all parts of a kernel, given the call's frame and the kernel.

    The calling thread runs every part that XLA's pool has not started, so a busy pool delays nothing. A task
    may thus start after the call has ended, which is why the job is on the heap and counts its references.
    """
    task = _begin_function(module, "run_task", POINTER)
    _emit_remaining_parts(task.args[0])
    _emit_release(task.args[0])
    BUILDER.get().ret(POINTER(None))

    dispatcher = _begin_function(module, "dispatch_parts", POINTER, POINTER)
    (frame, kernel), builder = dispatcher.args, BUILDER.get()
    _emit_version_report(frame)
    part_count, api = _load_buffer(frame, 0, 1, False).load_integer(0), _load_field(frame, _FRAME_API)
    job = builder.call(
        module.declare_intrinsic("malloc", (), ir.FunctionType(POINTER, [INT64])), [INT64(_JOB_SIZE)]
    )
    for index, value in enumerate((frame, kernel, part_count.llvm, INT64(0), INT64(0), part_count.llvm)):
        builder.store(value, _get_field(job, 8 * index))
    for _ in iterate_range(part_count - 1):
        error = _call_with_struct(api, _API_SCHEDULE_TASK, _load_field(frame, _FRAME_CONTEXT), task, job)
        # XLA has no thread pool.
        with builder.if_then(builder.icmp_unsigned("!=", error, POINTER(None))):
            _call_with_struct(api, _API_DESTROY_ERROR, error)
            _emit_release(job)
    _emit_remaining_parts(job)

    wait, end = builder.append_basic_block(), builder.append_basic_block()
    builder.branch(wait)
    builder.position_at_end(wait)
    builder.cbranch((_add_atomically(job, _FINISHED_COUNT, 0) < part_count).llvm, wait, end)
    builder.position_at_end(end)
    _emit_release(job)
    builder.ret(POINTER(None))
    return dispatcher


def _emit_version_report(frame: Any) -> None:
    """If XLA only asks for the handler's metadata, write `FFI_VERSION` and no traits, and return."""
    builder, extension = BUILDER.get(), _load_field(frame, _FRAME_EXTENSION)
    with builder.if_then(builder.icmp_unsigned("!=", extension, POINTER(None))):
        extension_type = Value(_load_field(extension, _EXTENSION_TYPE, INT32))
        with run_if(extension_type.compare_value("==", _METADATA_EXTENSION_TYPE)):
            metadata = _load_field(extension, _EXTENSION_METADATA)
            for index, number in enumerate((*FFI_VERSION, 0)):
                builder.store(INT32(number), _get_field(metadata, _METADATA_VERSION_AND_TRAITS + 4 * index))
            builder.ret(POINTER(None))


def emit_handler(
    dispatcher: ir.Function, name: str, kernel: Callable[..., None], register_lanes: int
) -> None:
    """Add the handler `name`. It passes a `Call`, and XLA's other arguments and its results, to `kernel`."""
    body = _begin_function(dispatcher.module, f"{name}_part", POINTER, INT64)
    frame, part = body.args
    call = Call(_load_buffer(frame, 0, 1, False), Value(part), register_lanes)
    _, *parameters = inspect.signature(kernel).parameters.values()
    layouts = [get_args(each.annotation)[1:] for each in parameters if each.kind is not each.KEYWORD_ONLY]
    kernel(call, *(_load_buffer(frame, index, *layout) for index, layout in enumerate(layouts, 1)))
    BUILDER.get().ret(POINTER(None))

    handler = _begin_function(dispatcher.module, name, POINTER)
    BUILDER.get().ret(BUILDER.get().call(dispatcher, [handler.args[0], body]))
