"""Rules over columns that gather errors, and the test that confirms a slice."""
