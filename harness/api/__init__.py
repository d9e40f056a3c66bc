"""What users call. Each function builds a check, and has the engine run it."""
