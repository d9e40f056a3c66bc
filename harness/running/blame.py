"""The words for an exception that ends a check and is no verdict on its kernel."""

import traceback

from ..core.errors import UsageError
from ..core.text import inert


def own_error_text(error: BaseException) -> str:
    if isinstance(error, UsageError):
        return inert(str(error))
    if isinstance(error, MemoryError):
        return inert(f"opproof ran out of memory, which is no verdict on the kernel. {error}".strip())
    trace = "".join(traceback.format_exception(error))
    return inert(f"{trace}This is opproof's own error, and no verdict on the kernel.")
