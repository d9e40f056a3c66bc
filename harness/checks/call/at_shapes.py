"""The check of one op on a model's calls: hard values, at just those shapes."""

from collections.abc import Iterator

from ...core.choices import Choices, Kind
from ...core.seam import COTANGENT
from ...engine.evidence import Progress
from ...inputs.case import Case
from ...inputs.model_calls import CALL
from . import Call, CallCheck

_ONE_IN = {"quick": 6, "standard": 2, "deep": 1}  # of the hard values, for each call


class AtShapes(CallCheck):
    def plan(self, progress: Progress) -> Iterator[Call]:
        self.announce(progress)
        space, step = self.scope.space, _ONE_IN[self.effort]
        for call in () if self.scope.is_lacking else space.case({}).dimensions[CALL].options:
            plain = space.case({CALL: call}, self.seed)
            yield plain
            for i, values in enumerate(_hard_values(plain)[call % step :: step], 1):
                yield space.case({CALL: call, **values}, self.seed + i)


def _hard_values(plain: Case) -> list[Choices]:
    """Each pattern in the first operand, and in all. Then each special value, and each kind of indices."""
    of_inputs = [d for d in plain.dimensions.values() if d.operand != COTANGENT]
    filled, specials = ([d for d in of_inputs if d.kind is kind] for kind in (Kind.VALUES, Kind.SPECIAL))
    alone = [*filled[:1], *specials[:1], *(d for d in of_inputs if d.kind is Kind.ENTRIES)]
    together = filled[0].options[1:] if filled[1:] else ()
    return [
        *({d.name: option} for d in alone for option in d.options[1:]),
        *({d.name: pattern for d in filled} for pattern in together),
    ]
