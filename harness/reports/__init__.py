"""A report as a page and as JUnit XML, and read back from JSON."""
