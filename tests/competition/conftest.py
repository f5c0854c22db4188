from tests.small_set import cache_root, data  # noqa: F401
