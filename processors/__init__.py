"""Images, model families and results: all that needs neither Ray nor vLLM."""
