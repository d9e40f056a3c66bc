"""Pairing a folder of problems with a folder of solutions, by name."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...core.errors import UsageError
from .problem import Pair
from .schema import read_json

_GENERATED = re.compile(r"level_(\d+)_problem_(\d+)_sample_\d+_kernel")  # as KernelBench's own scripts write
_BESIDE_PROBLEMS = ("solutions", "workloads", "traces", "blob")


def pairs_in(problems: Path, solutions: Path) -> tuple[list[Pair], list[tuple[str, str]]]:
    """Those that are found, and the name of each problem or solution that is alone, with why."""
    by_key: dict[str, list[Path]] = defaultdict(list)
    for path in _files(solutions):
        for key in _keys_of_solution(path, solutions):
            by_key[key].append(path)
    pairs, alone, used = list[Pair](), list[tuple[str, str]](), set[Path]()
    found = [(name, path) for path in _files(problems) if (name := _name_of_problem(path, problems))]
    stems = [path.stem for _, path in found]
    for name, path in found:
        keys = [name, *[path.stem] * (stems.count(path.stem) == 1), *_other_keys(path, problems)]
        own = next(filter(None, ([x for x in by_key[key] if _solves(x, path)] for key in keys)), [])
        pairs += [Pair(name if len(own) == 1 else f"{name}/{x.stem}", path, x) for x in own]
        alone += [(name, f"it has no solution in {solutions}")] * (not own)
        used |= {path, *own}
    if not found:
        raise UsageError(f"{problems} holds no problem: no .py file with a Model, and no definition in JSON")
    strays = (x for x in _files(solutions) if x not in used and _is_a_solution(x))
    return pairs, alone + [(_relative(x, solutions), f"it has no problem in {problems}") for x in strays]


def _files(folder: Path) -> list[Path]:
    """In the order of their numbers."""
    files = (x for x in folder.rglob("*") if x.suffix in (".py", ".json") and x.is_file())
    shown = (
        x for x in files if not any(part.startswith((".", "__")) for part in x.relative_to(folder).parts)
    )
    return sorted(shown, key=lambda x: re.sub(r"\d+", lambda number: number[0].zfill(9), str(x)))


def _relative(path: Path, folder: Path) -> str:
    return path.relative_to(folder).with_suffix("").as_posix()


def _table(path: Path) -> dict[str, Any] | None:
    """None for a file that is not a JSON object."""
    with suppress(UsageError):
        if isinstance(table := read_json(path), dict):
            return table
    return None


def _name_of_problem(path: Path, folder: Path) -> str:
    """Empty for another kind of file. One that cannot be read is a problem, and so gets its error."""
    if path.suffix == ".py":
        text = path.read_bytes()
        is_problem = b"get_inputs" in text or re.search(rb"class Model\b", text) or path.stem[0].isdigit()
        return _relative(path, folder) if is_problem else ""
    if (table := _table(path)) is None:
        is_other = path.name.startswith("solution") or set(path.relative_to(folder).parts) & {
            *_BESIDE_PROBLEMS
        }
        return "" if is_other else _relative(path, folder)
    is_definition = "reference" in table or "axes" in table
    return (
        _relative(path.parent / "x", folder).removesuffix("/x")
        if _is_in_own_folder(path, folder)
        else _relative(path, folder)
    ) * is_definition


def _is_in_own_folder(path: Path, folder: Path) -> bool:
    return path.stem in ("definition", "solution") and path.parent != folder


def _other_keys(path: Path, folder: Path) -> Iterator[str]:
    if path.suffix == ".json":
        yield str((_table(path) or {}).get("name"))
    elif number := re.match(r"\d+(?=_)", path.stem):
        yield f"{path.absolute().parent.name}/{number[0]}"


def _keys_of_solution(path: Path, folder: Path) -> list[str]:
    keys = [_relative(path, folder), path.stem]
    if path.stem.startswith("solution") and path.parent != folder:
        keys.append(path.parent.relative_to(folder).as_posix())
    if path.suffix == ".json":
        keys.append(str((_table(path) or {}).get("definition")))
    elif generated := _GENERATED.fullmatch(path.stem):
        keys.append(f"level{generated[1]}/{generated[2]}")
    return list(dict.fromkeys(keys))


def _solves(solution: Path, problem: Path) -> bool:
    """A problem's file may hold its `ModelNew` too, and a definition's never holds a solution."""
    return solution.suffix == problem.suffix == ".py" or (
        problem.suffix == ".json" and not solution.samefile(problem)
    )


def _is_a_solution(path: Path) -> bool:
    return b"ModelNew" in path.read_bytes() if path.suffix == ".py" else "spec" in (_table(path) or {})
