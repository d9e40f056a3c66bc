"""The built-in backends. Each imports only its framework, and what a worker needs in any case."""
