"""`embed`: from a network and raw data to a feature store."""
