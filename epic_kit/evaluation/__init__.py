"""Tasks, validation and the run folder. Nothing here knows where the data came from."""
