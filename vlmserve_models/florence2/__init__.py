"""Florence-2 for vLLM: a DaViT tower in front of a BART encoder and decoder."""
