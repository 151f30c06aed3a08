"""The matrix and the selection."""
