"""Users' input: validation, tables, feature stores and splits."""
