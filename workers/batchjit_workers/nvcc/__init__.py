"""Compile device code with nvcc's programs."""
