"""The comparison: its signature, what each method is shown, and its trials."""
