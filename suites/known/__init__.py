"""The known deviations of each framework, as one TOML file for each version."""
