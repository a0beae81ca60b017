"""Shows tables to people and to programs."""
