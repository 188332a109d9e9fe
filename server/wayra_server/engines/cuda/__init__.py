"""The `cuda` engine: an unpadded forward pass made of fused Triton-lang kernels."""
