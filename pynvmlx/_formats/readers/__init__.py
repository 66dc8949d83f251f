"""Readers of other tools' files and of what the core hands over. Each gives `Tables`."""
