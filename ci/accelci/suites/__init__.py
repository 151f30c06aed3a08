"""Kinds of suite, and presets."""

PRESET_KINDS = {"deepspeed": "pytest", "paddle": "ctest", "checkpoint-engine": "pytest"}
