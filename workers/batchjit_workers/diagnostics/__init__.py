"""Read what the compilers say."""
