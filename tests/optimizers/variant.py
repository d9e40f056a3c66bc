"""What a test subject declares about itself."""

import re
from collections.abc import Callable
from dataclasses import dataclass

WIDE = ("float64", "float32")
HALF = ("float16", "bfloat16")
ALL = WIDE + HALF
FLOAT32 = ("float32",)


@dataclass(frozen=True)
class Variant:
    """`dtypes` are those in which an honest subject is right, or in which a planted bug matters."""

    name: str
    model: str
    make: Callable
    dtypes: tuple[str, ...]
    precision: str = "strict"


def listed(variants, dtypes=ALL, precision="strict"):
    """Append the decorated class to `variants`, named after its model and itself."""

    def append(cls):
        words = re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()
        name = words if words == cls.model else f"{cls.model}_{words}"
        variants.append(Variant(name, cls.model, cls, dtypes, precision))
        return cls

    return append
