"""Kind `pytest`."""
