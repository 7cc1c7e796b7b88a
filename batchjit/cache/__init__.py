"""The caches: a local store, the results kept in it, and a remote store behind it."""
