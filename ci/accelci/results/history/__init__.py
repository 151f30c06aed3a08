"""What a machine remembers of earlier runs."""

from accelci.results.history.durations import expected_seconds, seconds_in

__all__ = ["expected_seconds", "seconds_in"]
