"""Writing, checking and scoring a submission."""
