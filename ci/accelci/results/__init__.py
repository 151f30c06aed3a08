"""Events to a run, its verdict and its folder."""
