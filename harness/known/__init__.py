"""Known failures: lists of faults that a run should count, and not fail on."""
