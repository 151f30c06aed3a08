"""The search for what made a test fail. Pure: no I/O and no clock, so that it can be simulated."""
