"""Our uint8 pixels and prompts, as vLLM and its models take them."""
