"""Torch and Hugging Face models. Every file but `outputs` imports torch."""
