"""Our own recordings. docs/format.md specifies them, and csrc/recording/ writes them too."""
