"""Load NVIDIA's libraries, call them, and stand between them and the system."""
