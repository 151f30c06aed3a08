"""The use cases, as plain functions. The command line calls them, and they know nothing of it."""
