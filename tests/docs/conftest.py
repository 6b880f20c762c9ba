from apps.conftest import programs  # noqa: F401
