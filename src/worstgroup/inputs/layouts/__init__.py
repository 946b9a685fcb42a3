"""Data sets as they lie on disk: tables, class folders and the published benchmarks."""
