"""From raw sensors to slow tracks."""

TRACKS_VERSION = 6  # in the cache's key and the run's record: raise it whenever a track's values change
