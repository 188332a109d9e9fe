"""The `cuda` engine's GPU kernels, written in Triton-lang.

That is OpenAI's `triton` package, which has nothing to do with Triton Inference Server. A kernel's
file has a Python function that launches it, and the plain PyTorch code that tests compare it with.

The kernels share these conventions:

- Activations are row-major matrices with a row for each token, and sequences lie end to end.
- A *program* is one instance of a kernel in its launch grid. It works on a *tile* of `BLOCK_M`
  rows by `BLOCK_N` columns, and a matrix product advances `BLOCK_K` along its depth at each step.
- Arguments in capitals are compile-time constants, and so is any tensor argument that is None.
- `num_rows` is listed in `do_not_specialize`, so that no new batch size compiles another kernel.
"""
