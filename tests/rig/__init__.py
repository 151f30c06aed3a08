"""A host for tests: simulated cards, a real Docker engine beside them, and an image to run."""
