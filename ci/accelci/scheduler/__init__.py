"""Which worker starts where, and what it runs next. It has no I/O and no clock, so it can be simulated."""
