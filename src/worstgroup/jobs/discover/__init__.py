"""Discovery: its signature, and the search with its confirmation."""
