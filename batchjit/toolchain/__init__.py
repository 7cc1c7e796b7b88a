"""The compilers on this machine, archs, and which image fits which GPU."""
