"""Running `tritonserver`, watching it, and starting it again."""
