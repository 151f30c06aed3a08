"""A cell: its phases, the selection of its tests, their results and their retries."""
