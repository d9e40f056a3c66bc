"""What `opproof model` makes of a user's function, and the calls that it saves."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..api.models import model_report
from ..api.own_op import member_at
from ..core.errors import UsageError, require_one_of
from ..core.files import require_writable
from ..core.result import Report
from ..inputs.model_calls import ModelCall, write_calls
from ..places.user_code import Address
from .progress import Counting

_KEYWORDS = ("model", "args", "kwargs", "reference", "gradients", "precision")


def checked_model(
    address: Address, gradients: bool, precision: str, shapes: Path | None
) -> tuple[Report, list[str]]:
    """With why the shapes could not be written."""
    if shapes:
        require_writable(shapes)
        if shapes.resolve() == Path(address.file).resolve():
            raise UsageError(f"--save-shapes would overwrite {address.file}")
    given: dict[str, Any] = dict.fromkeys(_KEYWORDS) | {"args": ()} | _keywords(address)
    given |= ({"gradients": True} if gradients else {}) | (
        {} if precision == "strict" else {"precision": precision}
    )
    calls: dict[tuple[str, str], ModelCall | None] = {}

    def on_call(site: Any, call: Any) -> None:
        from ..checks.model.catalogued import catalogued

        done(f"{site.direction} {site.module}", None)
        if (
            shapes
            and site.direction == "forward"
            and (key := (site.op, call and call.describe())) not in calls
        ):
            calls[key] = call and catalogued(call)

    with Counting() as done:
        done("starting", None)
        report = model_report(**given, on_call=on_call)
    try:
        if shapes:
            write_calls(
                shapes, filter(None, calls.values()), {op for (op, _), call in calls.items() if not call}
            )
    except OSError as error:
        return report, [f"cannot write {shapes}: {error.strerror}"]
    return report, []


def _keywords(address: Address) -> dict[str, Any]:
    function = member_at(address)
    try:
        returned = function()
    except Exception as error:
        raise UsageError(f"{address} raised {type(error).__name__}: {error}") from error
    if isinstance(returned, Mapping):
        return {require_one_of(f"key from {address}", key, _KEYWORDS): x for key, x in returned.items()}
    if not (isinstance(returned, tuple | list) and len(returned) in (2, 3)):
        raise UsageError(f"{address} must return (model, args), (model, args, kwargs) or a dict of keywords")
    return dict(zip(_KEYWORDS, returned, strict=False))
