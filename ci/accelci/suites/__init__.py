"""Kinds of suite, and presets."""
