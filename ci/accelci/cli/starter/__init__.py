"""What `accelci init` writes."""
