"""The code that runs beside the tests. Standard library only, Python 3.8+, shipped in as `accelci_agent`."""
