"""Helpers that list CTest's entries, and run one under its rules."""
