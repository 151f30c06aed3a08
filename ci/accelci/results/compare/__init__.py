"""A run, held against the results of its base branch."""
