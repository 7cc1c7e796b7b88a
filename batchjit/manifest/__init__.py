"""The manifest: finding it, reading it, and checking each key."""
