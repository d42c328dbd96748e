"""Florence-2: images in, text and location tokens out."""
