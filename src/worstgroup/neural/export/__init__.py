"""Merge a repair into a torch module, or write it as a transformers folder."""
