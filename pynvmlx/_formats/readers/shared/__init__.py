"""Code that the readers share. Nothing here is a format."""
