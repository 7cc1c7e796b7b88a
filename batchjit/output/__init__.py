"""From results to an output folder: describe them, check them, and publish them."""
