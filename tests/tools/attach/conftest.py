from support.repos import repo  # noqa: F401
