"""The faults that each framework is known to have, as one TOML file for each version."""
