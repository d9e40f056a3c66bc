"""What one sequence of calls adds to a search's coverage."""

from collections.abc import Iterable
from dataclasses import replace

from ..checks.coverage import Covered
from ..places import calls
from ..places.calls import Call
from .story import PLAIN_VALUES, TRAIN, Story


def cover(covered: Covered, story: Story, made: Iterable[Call]) -> None:
    covered.add_operands(member.operand() for member in story.members)
    for event in (event for event in story.events if event.verb in (TRAIN, calls.BACKWARD)):
        for member in story.members:
            pattern = event.gradients.get(member.name, PLAIN_VALUES)
            if pattern is None:
                covered.add_absent(["a parameter's gradient"])
                continue
            layout = "sparse gradients" if member.is_sparse else member.gradient_layout
            special = event.overflows.get(member.name)
            covered.add_recipe(replace(member.gradient_operand(pattern), layout=layout, special=special))
    for settings in (*(story.hypers[group] for group in story.groups), story.options, story.scaler or {}):
        covered.add_attributes(settings)
    covered.add_calls(call.verb for call in made)
