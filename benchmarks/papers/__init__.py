"""The experiments of the two papers, which `reproduce.py` runs."""
