"""Everything that knows of Triton: its configs, its stages, and how it is started and watched."""
