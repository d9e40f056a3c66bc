"""Judging optimizer objects and loss scalers, through sequences of calls."""
