"""Compilation of all kernels to one object file."""

import functools

from llvmlite import binding, ir

from cxrjax.model.cpu import library
from cxrjax.model.cpu.kernels import channelwise, depthwise, ffi, products


def compile_kernels(processor: library.Processor, register_lanes: int | None = None) -> bytes:
    """Return an object file for `processor`, with a handler for each of `library.KERNELS`.

    `register_lanes`, 8 or 16, changes only the speed. Its default is the processor's.
    """
    machine = library.create_target_machine(processor)
    register_lanes = register_lanes or (16 if "+avx512f" in processor[1] else 8)
    source = ir.Module()
    source.triple, source.data_layout = machine.triple, str(machine.target_data)
    dispatcher, functions = ffi.emit_dispatcher(source), vars(channelwise) | vars(depthwise) | vars(products)
    for name, (function_name, constants) in library.KERNELS.items():
        kernel = functools.partial(functions[function_name], **constants)
        ffi.emit_handler(dispatcher, library.TARGET_PREFIX + name, kernel, register_lanes)
    module = binding.parse_assembly(str(source))
    module.verify()
    # The kernels are vectorised and unrolled as written.
    tuning = binding.create_pipeline_tuning_options(speed_level=1)
    tuning.loop_unrolling = tuning.loop_vectorization = tuning.slp_vectorization = False
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)
