from support.history import runs  # noqa: F401
