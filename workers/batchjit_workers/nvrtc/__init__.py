"""Compile with NVRTC, and record what it reads."""
