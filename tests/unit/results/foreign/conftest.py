from support.readers import outcomes, read  # noqa: F401
