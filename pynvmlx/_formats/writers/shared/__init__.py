"""Code that the writers share. Nothing here is a format."""
