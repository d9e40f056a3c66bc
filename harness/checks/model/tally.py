"""Where a model's calls were made, and how much of them was judged."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor
from torch.utils.flop_counter import flop_registry

from ...core.result import Module
from ...core.text import abridged
from ...oracle.aten.table import Overload, argument, tensors_in

FORWARD, BACKWARD = "forward", "backward"
RANDOM, NO_RULE = "random", "no rule for it"
_LEAST_SHARE = 0.9  # of the arithmetic, for a pass
_MOST_NAMED = 12


@dataclass(frozen=True)
class Site:
    op: str
    module: str = ""  # as `named_modules` spells it
    direction: str = FORWARD
    line: str = ""  # the user's, in forward

    @property
    def where(self) -> str:
        return f"module {self.module}" if self.module else "the model's own code"

    def __str__(self) -> str:
        return f"{self.op}, {self.direction}" + f", of {self.where}, at {self.line}" * bool(self.line)


def listed(names: Iterable[str]) -> str:
    return abridged(dict.fromkeys(names), _MOST_NAMED)


def arithmetic_of(op: Overload, args: Sequence[Any], kwargs: dict[str, Any], returned: Any) -> float:
    """In operations. An op from outside ATen whose tensors differ in shape is taken for a product."""
    operands: list[Tensor] = tensors_in([args, list(kwargs.values())])
    results = tensors_in(returned)
    if op.namespace == "aten" and "attention" in op._name:
        query, key = (argument(op, args, kwargs, name) for name in ("query", "key"))
        if query is not None and not query.is_nested:
            return float((10 if BACKWARD in op._name else 4) * query.numel() * key.shape[-2])
    if op.overloadpacket in flop_registry:
        return float(flop_registry[op.overloadpacket](*args, **kwargs, out_val=returned))
    sizes = sorted((x.numel() for x in (*operands, *results)), reverse=True)
    matrices = {x.shape for x in (*operands, *results) if x.ndim > 1 and not x.is_nested}
    is_product = op.namespace != "aten" or "rnn" in op._name
    if is_product and len(sizes) > 2 and len(matrices) > 1:
        return 2 * math.sqrt(math.prod(sizes[:3]))
    return float(max(sizes, default=0))


class Tally:
    def __init__(self, kinds: Mapping[str, str]) -> None:
        """`kinds` has the class of each module, by its path."""
        self._modules = {path: Module(path, kind) for path, kind in kinds.items()}
        self._arithmetic = self._judged_arithmetic = 0.0
        self._unjudged: dict[str, Counter[str]] = defaultdict(Counter)  # by why, and by op
        self._unseen: dict[str, None] = {}

    def judged(
        self, site: Site, arithmetic: float, *, used: float = 0, share: float = 1, has_failed: bool = False
    ) -> None:
        self._arithmetic += arithmetic
        self._judged_arithmetic += arithmetic * share
        was = self._modules[site.module]
        self._modules[site.module] = replace(
            was, judged=was.judged + 1, failed=was.failed + has_failed, slack_used=max(was.slack_used, used)
        )

    def unjudged(self, site: Site, arithmetic: float, why: str) -> None:
        """No kernel could be held to random numbers, so they do not count as arithmetic."""
        self._arithmetic += arithmetic * (why != RANDOM or "attention" in site.op)
        self._unjudged[why][site.op] += 1
        was = self._modules[site.module]
        self._modules[site.module] = replace(was, unjudged=was.unjudged + 1)

    def unseen(self, site: Site, sentence: str) -> None:
        """Work of an unknown amount, which rules out a pass."""
        self.unjudged(site, 0, "not seen")
        self._unseen[sentence] = None

    @property
    def _share(self) -> float:
        return self._judged_arithmetic / self._arithmetic if self._arithmetic else 0.0

    def notes(self) -> Iterator[str]:
        share = math.floor(self._share * 10_000) / 10_000
        judged = sum(module.judged for module in self._modules.values())
        calls = judged + sum(module.unjudged for module in self._modules.values())
        yield f"judged {judged:,} of {calls:,} calls, and {share:.2%} of the arithmetic"
        for why, ops in self._unjudged.items():
            yield f"not judged ({why}): {', '.join(f'{op} × {count}' for op, count in ops.most_common())}"

    def lacking(self) -> Iterator[str]:
        yield from list(self._unseen)[:_MOST_NAMED]
        if self._share < _LEAST_SHARE:
            yield (
                f"only {self._share:.0%} of the arithmetic was judged, and a pass needs {_LEAST_SHARE:.0%}; "
                "pass reference= for ops with no rule, and call .eval() for random ones"
            )

    def modules(self) -> tuple[Module, ...]:
        return tuple(self._modules.values())
