"""Running a whole program."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..gradients import Gradient
from ..tensor import to_tensor
from ..tracing.program import Program
from .binding import bound, fetched
from .declaring import check_program, outside_capture
from .scope import Scope, values_of


class Executor:
    """Runs every op of a program in turn, and frees each intermediate after its last use."""

    def run(
        self, program: Program, feed: Mapping[str, Any] | None = None, fetch_list: Iterable[Any] | None = None
    ) -> list[Gradient]:
        """`feed` has a tensor or a NumPy array for each input, by name.

        A fetch is a variable, its name, or "NAME@GRAD". It gives the value at the end of the run.
        """
        check_program(program)
        with outside_capture():
            results = fetched(program, fetch_list)
            scope = Scope(bound(program, feed, program._nodes, results))
            scope.run(program._nodes, {value for result in results for value in values_of(result)})
            # A copy of what is held, which the next run may overwrite.
            return [
                to_tensor(scope.result(result))
                if values_of(result)[0] in program._held
                else scope.result(result)
                for result in results
            ]
