"""Open several files and folders, of any formats, as one job."""
