"""What the build needs to know before CMake runs."""
