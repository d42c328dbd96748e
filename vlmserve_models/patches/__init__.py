"""Every change to vLLM. Each names what it relies on, and fails if that has changed."""
