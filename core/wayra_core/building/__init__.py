"""From checkpoints to a servable folder."""
