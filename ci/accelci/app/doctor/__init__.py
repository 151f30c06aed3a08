"""`accelci doctor`: whether runners can run tests, and what to do where they cannot."""
