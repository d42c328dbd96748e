"""Token ids and their bytes, on the way into the engine and out of it."""
