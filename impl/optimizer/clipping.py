from dataclasses import dataclass

from .checks import positive


@dataclass(frozen=True)
class ClipGradByGlobalNorm:
    """Steps with g·clip_norm / max(clip_norm, ‖all g‖₂) in place of each gradient g, before any decay."""

    clip_norm: float

    def __post_init__(self) -> None:
        positive("clip_norm", self.clip_norm)
