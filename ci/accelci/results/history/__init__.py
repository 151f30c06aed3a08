"""What a machine remembers of earlier runs."""
