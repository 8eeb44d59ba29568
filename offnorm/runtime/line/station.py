from .inspector import Inspector as Station  # noqa: F401
