"""Runs a plan. The loop decides, and the executor does the work."""
