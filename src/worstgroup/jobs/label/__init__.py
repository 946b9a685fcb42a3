"""`label`: choose rows within a budget, and keep the answers."""
