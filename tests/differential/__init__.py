"""Runs small projects under plain pytest, pytest-xdist and accelci, and compares what each has left."""
