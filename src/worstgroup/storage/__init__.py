"""How outputs are written, replaced and upgraded."""
