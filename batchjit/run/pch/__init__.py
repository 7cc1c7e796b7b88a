"""Precompiled headers: which jobs can share one, and when each is made, used and deleted."""
