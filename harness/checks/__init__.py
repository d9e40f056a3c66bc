"""The kinds of check: a call, a pair of places, a call under autocast, and a sequence of calls."""
