"""`accelci bisect`: runs the trials that `culprits/` asks for, and words what they show."""
