"""`compare`: several methods under one protocol."""
