"""Checks that fail a build: `limits` and `supports`."""
