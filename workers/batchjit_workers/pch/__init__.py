"""Create and use precompiled headers (PCHs), where the result is that of a plain compile."""
