from launching import launch  # noqa: F401
