"""File formats, the cache and the array store."""
