"""`Trace`, `load` and the choice of an export: thin faces on the layers below."""
