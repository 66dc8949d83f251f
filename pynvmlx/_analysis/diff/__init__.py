"""The comparison of two recordings."""
