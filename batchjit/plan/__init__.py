"""From a manifest to jobs. Nothing here runs a compiler."""
