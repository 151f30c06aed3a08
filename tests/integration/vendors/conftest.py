from support.doctor import ascend_driver  # noqa: F401
