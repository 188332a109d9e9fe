"""The stages as Triton's Python backend sees them. No other code talks to Triton."""
