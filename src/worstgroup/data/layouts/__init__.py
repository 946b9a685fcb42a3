"""Data sets as they lie on disk. Each `read` gives a Source, or None for another layout."""
