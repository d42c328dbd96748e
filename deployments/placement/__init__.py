"""How many replicas there are, how large, and on which cards."""
