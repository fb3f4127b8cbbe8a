"""Files, checkpoints, printing and summaries."""
