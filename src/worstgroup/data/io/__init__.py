"""From bytes to tables, and back without losing anything."""
