"""What the stages do: arrays in, arrays out, and no Triton."""
