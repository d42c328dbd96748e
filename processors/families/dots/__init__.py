"""dots.ocr: pages in, layout JSON out."""
