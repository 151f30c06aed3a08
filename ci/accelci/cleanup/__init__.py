"""Ends what a run or a lease left on a host, even after accelci itself was killed."""
