"""Torch and Hugging Face models. Importing any of these files imports torch."""
