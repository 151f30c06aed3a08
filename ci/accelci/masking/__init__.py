"""Keeps secrets out of all that accelci stores, shows or posts."""
