"""One run under pytest: its plan and its report in one process, and its searches in any number."""
