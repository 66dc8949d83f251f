"""The tables that sum a job up."""
