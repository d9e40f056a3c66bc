"""A searcher's calls to the coordinator, over a channel of pytest-xdist's connection to it."""

import traceback
from collections.abc import Callable
from typing import Any

from ..errors import UsageError, require_one_of

_METHODS = ("brief", "expect", "fetch", "keep")


def ask_over(channel: Any, name: str, arguments: tuple[Any, ...]) -> Any:
    channel.send((name, arguments))
    refusal, answer = channel.receive()
    if refusal:
        raise UsageError(refusal)
    return answer


def answer_over(channel: Any, ask: Callable[..., Any], request: tuple[str, tuple[Any, ...]]) -> None:
    """There is always an answer, since the searcher waits for one."""
    name, arguments = request
    try:
        channel.send((None, ask(require_one_of("request", name, _METHODS), *arguments)))
    except UsageError as error:
        channel.send((str(error), None))
    except Exception:
        channel.send((traceback.format_exc(), None))
