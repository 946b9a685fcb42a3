"""`train`: fine-tune a whole network."""
