"""All that runs in a compiler process. Private to batchjit, and imports nothing from it."""
