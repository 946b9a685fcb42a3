"""Find failing groups that nobody has named: the rows to search, and their clusters."""
