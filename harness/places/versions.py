"""The version of a place's framework."""

from .lookup import installation_of, parsed


def version_of(place: str) -> str | None:
    """In whichever interpreter runs the place. None if it has no framework, or that is not installed."""
    return installation_of(place).version(parsed(place)[1])
