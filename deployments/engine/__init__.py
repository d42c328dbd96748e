"""vLLM as the stages use it: starting it, generating, and its renderer."""
