"""Presets: each is a kind with one project's conventions. None imports the framework."""
