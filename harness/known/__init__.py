"""Known failures: lists of deviations that a run should count, and not fail on."""
