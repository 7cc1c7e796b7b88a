"""From jobs to results: the scheduler, and the compilers and hosts that it keeps busy."""
