"""What is checked: one declaration for each op, and the conformance suites."""
