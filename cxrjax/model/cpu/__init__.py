"""Everything that exists only for CPU speed. Its interface is `CpuOperations` and `library`.

XLA's CPU backend runs a plain Flax EfficientNet many times slower than PyTorch does. `CpuOperations` computes
the same function, and the tests compare it with the plain form and with timm.

- Depthwise convolution, SiLU, batch statistics and float32 matrix products are fused, vectorised kernels with
  hand-written gradients, which XLA calls through `jax.ffi`. They emit LLVM code with llvmlite, since Numba
  takes far longer to import and does not support the newest NumPy.
- One cached object file holds the kernels for all shapes. `Devices.enable_kernels` registers it before a
  program is traced or loaded. A kernel's results do not depend on its thread count.
- In float32 inference, one kernel expands and convolves, so the expanded image is never stored, and
  another gates and projects. Neither has a gradient.
- `optimization_barrier` marks the arrays to write to memory. XLA would drop the barriers before it fuses, so
  `Devices.compiler_options` disables that pass. Without this the results are the same, and slower.
- The batch statistics of an expanding convolution come from its narrow input's covariance.
- In mixed precision XLA multiplies the matrices, and their operands are stored in 16 bits.
- One call takes 16 training steps, since XLA allocates its scratch memory at each call.
- Folds, and the images of a prediction, run in threads that share one device and so one compiled program.
"""
