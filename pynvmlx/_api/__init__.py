"""`Trace`, `load` and exporting: a thin public interface over the layers below."""
