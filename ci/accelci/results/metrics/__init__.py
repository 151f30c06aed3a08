"""Metrics: their statistics, which are pure, and what they mean for the verdict."""
