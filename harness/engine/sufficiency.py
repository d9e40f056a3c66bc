"""The one rule for a pass: what a search in which nothing failed must have seen."""

from collections.abc import Iterator, Sequence

from ..core.finding import Verdict
from .evidence import Totals

_FEWEST = 20  # cases that are evidence, unless that is over a quarter of all that there are
_LEAST_SHARE = 0.2  # of the cases that ran
_NOTABLE_SHARE = 0.05
_MOST_NAMED = 4
_CAUSE = "an honest kernel may overflow, divide by zero, or lose its digits to cancellation"


def lacking(totals: Totals, cure_for_declines: str, *, is_given: bool, has_known_fault: bool) -> list[str]:
    """Why the search is no pass. A known fault ends the judging of its cases, and so excuses low counts."""
    stated = list(totals.lacking)
    if is_given:
        return [*stated, *_vague_arrays(totals)]
    stated += _declined_values(totals)
    if has_known_fault or totals.cases == totals.empty:
        return stated
    shown = dict(_filled(totals))
    stated += [sentence for name, sentence in totals.required.items() if name not in shown]
    return stated or list(_too_few(totals, cure_for_declines)) or list(_unseen_options(totals))


def warn_if_thin(totals: Totals, where: str) -> None:
    """No other case backs up a pass on a user's own data."""
    for name, verdicts in _filled(totals):
        share = max(verdict.unjudged / verdict.size for verdict in verdicts)
        if share > _NOTABLE_SHARE:
            totals.warn(f"{share:.0%} of {name} is unjudged for {where}: on this data {_CAUSE}")
        elif all(verdict.blind for verdict in verdicts):
            totals.warn(f"zeros would pass for {name} of {where}, so this data says little about it")


def _filled(totals: Totals) -> Iterator[tuple[str, Sequence[Verdict]]]:
    for name, array in totals.arrays.items():
        if verdicts := [verdict for verdict in array.verdicts if verdict.size]:
            yield name, verdicts


def _vague_arrays(totals: Totals) -> Iterator[str]:
    if not totals.arrays:
        yield "nothing was judged, since every output is left out; check at least one"
    for name, verdicts in _filled(totals):
        if not any(verdict.is_evidence for verdict in verdicts):
            is_unjudged = all(verdict.unjudged == verdict.size for verdict in verdicts)
            what = "nothing was judged in" if is_unjudged else "an error of 25% would pass in most of"
            yield (
                f"{what} {name}: on this data {_CAUSE}, or a stated tolerance is that wide; "
                "try values of a more moderate size, or fewer steps at a time"
            )


def _declined_values(totals: Totals) -> Iterator[str]:
    for signature, why in totals.declined.items():
        if signature in totals.accepted:
            yield (
                f"calls that differ only in their values were accepted and declined ({why}); "
                "a kernel may decline shapes, layouts and attributes, but no values in the op's domain"
            )
            return


def _too_few(totals: Totals, cure: str) -> Iterator[str]:
    fewest = min(_FEWEST, max((totals.cases + totals.left_out) // 4, 1))
    if totals.cases - totals.empty < fewest:
        yield (
            f"only {totals.cases - totals.empty} of {totals.cases + totals.left_out} cases ran; "
            f"{cure}, or let it accept more"
        )
        return
    counts = {"the result": (totals.evidence, totals.cases - totals.empty)} | {
        name: (sum(verdict.is_evidence for verdict in verdicts), len(verdicts))
        for name, verdicts in _filled(totals)
    }
    for name, (evidence, judged) in counts.items():
        if evidence < max(1 if name in totals.rare else fewest, _LEAST_SHARE * judged):
            yield (
                f"only {evidence} of {totals.cases} cases could have shown a fault in {name}: the others "
                "were declined, or lost it in its allowed error; try a wider dtype or larger settings"
            )
            if name not in totals.arrays:
                return


def _unseen_options(totals: Totals) -> Iterator[str]:
    if unseen := list(totals.unseen):
        yield (
            f"no case could have shown a fault with {'; '.join(unseen[:_MOST_NAMED])}: there {_CAUSE}; "
            "declare the op's domain, or leave out an attribute's value with where="
        )
