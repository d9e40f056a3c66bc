"""The values that every other folder shares: formats, ops, buffers, findings and results."""
