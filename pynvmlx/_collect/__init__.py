"""The typed front of the core: samplers, tracers, ranges and devices."""
