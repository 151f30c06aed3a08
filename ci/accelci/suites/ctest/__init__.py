"""Kind `ctest`. CTest only lists the entries: accelci runs each itself, by CTest's rules."""
