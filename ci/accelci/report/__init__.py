"""Each report is a function of the events or of the run."""
