"""`repair`: check and split the rows, run a method, judge the winner."""
