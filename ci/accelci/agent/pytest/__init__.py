"""What runs inside pytest. The folder above must never be on `sys.path`, or this package would hide pytest itself."""
