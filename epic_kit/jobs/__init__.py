"""Whole jobs, on the competition or on a study."""
