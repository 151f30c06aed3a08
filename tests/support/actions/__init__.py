"""Runs GitHub Actions workflows on this machine, with act."""
