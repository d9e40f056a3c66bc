"""What a run is asked for: by flags, and otherwise by [tool.opproof] in the nearest pyproject.toml."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..core.errors import UsageError, require_one_of
from ..core.files import blaming, content_of, parsed, text_at, texts_at, with_plain_keys, words_at
from ..places.isolation import DECLARED, variables_for
from ..reports.files import ReportFiles

Table = Mapping[str, Any]
REPORTS = ("json", "html", "junit")


@dataclass(frozen=True)
class Settings:
    """An empty filter means the default."""

    places: tuple[str, ...] = ()
    against: str | None = None
    ops: tuple[str, ...] = ()
    shapes: str | None = None
    dtypes: tuple[str, ...] = ()
    effort: str = "standard"
    seed: int = 0
    huge: bool = False
    forward_only: bool = False
    workers: str = "1"
    shard: str | None = None
    python: str | None = None
    timeout: str | None = None
    memory: str | None = None
    declared: str | None = None
    known: tuple[str, ...] = ()
    no_known: bool = False
    write_known: str | None = None
    json: str | None = None
    html: str | None = None
    junit: str | None = None
    from_file: tuple[str, ...] = ()  # the names of those that no flag gave

    @classmethod
    def of_flags(cls, flags: Table) -> "Settings":
        return cls(**_given(flags))

    @classmethod
    def chosen(cls, flags: Table) -> "Settings":
        """A flag replaces the file's value, and does not add to it."""
        given, filed = _given(flags), _nearest_settings()
        lists = {"known", "no_known"}
        if lists & given.keys():
            filed = {name: value for name, value in filed.items() if name not in lists}
        return cls(**filed | given, from_file=tuple(name for name in filed if name not in given))

    def variables(self, *, has_workers: bool = True) -> dict[str, str]:
        """Those to set for the workers. One that the user has set wins over the file, and loses to a flag."""
        flagged = replace(self, **{name: getattr(Settings, name) for name in self.from_file})
        python = self.python if has_workers else flagged.python
        with blaming("[tool.opproof]"):
            wanted = variables_for(python if "python" in self.from_file else None, None, None)
        wanted |= variables_for(None, self.timeout, self.memory) | _declaring(self.declared)
        unset = {name: value for name, value in wanted.items() if not os.environ.get(name)}
        return (
            unset
            | variables_for(flagged.python, flagged.timeout, flagged.memory)
            | _declaring(flagged.declared)
        )

    def report_files(self, inputs: Iterable[str | Path] = ()) -> ReportFiles:
        """Once each path has been checked."""
        paths = (self.json, self.write_known, self.html, self.junit)
        json, starting_list, html, junit = (None if path is None else Path(path) for path in paths)
        files = ReportFiles(json=json, starting_list=starting_list, html=html, junit=junit)
        return files.checked(
            [*map(Path, (*inputs, *self.known, *filter(None, [self.declared, self.shapes])))]
        )


def _declaring(file: str | None) -> dict[str, str]:
    if not file:
        return {}
    from ..engine.declared import read_declared  # it loads NumPy

    return {DECLARED: read_declared(file).file}


def process_count(workers: str) -> int:
    return (os.cpu_count() or 1) if worker_count(workers, "-n") == "auto" else int(workers)


def worker_count(text: str, source: str) -> str:
    if text.lower() != "auto" and not (text.isascii() and text.isdigit() and int(text)):
        raise UsageError(f"{source} must be a number of processes from 1, or auto, not {text!r}")
    return text.lower()


def _given(flags: Table) -> dict[str, Any]:
    return {name: tuple(v) if isinstance(v, list) else v for name, v in flags.items() if v not in (None, [])}


def _nearest_file() -> Path | None:
    candidates = (folder / "pyproject.toml" for folder in (Path.cwd(), *Path.cwd().parents))
    return next((Path(os.path.relpath(path)) for path in candidates if os.path.isfile(path)), None)


def _nearest_settings() -> dict[str, Any]:
    return read_settings(path) if (path := _nearest_file()) else {}


def filed_reports() -> dict[str, str]:
    """The paths that the file gives for reports, whatever is wrong with its other keys."""
    found = {}
    with suppress(UsageError):
        if path := _nearest_file():
            table, readers = _our_table(path), _readers(path.parent)
            for key in (key for key in table if key.lower() in REPORTS):
                with suppress(UsageError):
                    found[key.lower()] = readers[key.lower()](table, key)
    return found


def _our_table(path: Path) -> Table:
    with blaming(str(path)):
        table: Any = parsed(content_of(path))
        for name in ("tool", "opproof"):
            ours = {key: value for key, value in table.items() if key.lower() == name}
            table = with_plain_keys(ours).get(name, {})
            if not isinstance(table, dict):
                raise UsageError(f"{name} must be a table, as in [tool.opproof]")
    return dict(table)


def read_settings(path: Path) -> dict[str, Any]:
    """By the names of the fields of `Settings`."""
    table = _our_table(path)
    with blaming(f"{path}, [tool.opproof]"):
        table = with_plain_keys(table, {"place": "places", "op": "ops", "dtype": "dtypes"})
        readers = _readers(path.parent)
        # An empty list asks for the default, as no flag does.
        keys = [key for key in table if require_one_of("key", key, readers) and table[key] != []]
        settings = {key: readers[key](table, key) for key in keys}
        variables_for(None, settings.get("timeout"), settings.get("memory"))
        if settings.get("known") and settings.get("no_known"):
            raise UsageError("give either known or no_known")
        return settings


def _readers(folder: Path) -> dict[str, Callable[[Table, str], Any]]:
    def beside(text: str) -> str:
        if "\0" in text:
            raise UsageError(f"{text!r} is not a path")
        return str(folder / os.path.expanduser(text))

    def program(table: Table, key: str) -> str:
        """A bare name is looked up on the PATH."""
        text = text_at(table, key)
        return os.path.abspath(beside(text)) if os.sep in text else text

    return {
        **dict.fromkeys(("places", "ops", "dtypes"), _names),
        "effort": _effort,
        "seed": _whole_number,
        "workers": lambda table, key: worker_count(str(table[key]).strip(), key),
        **dict.fromkeys(("huge", "no_known"), _switch),
        "python": program,
        **dict.fromkeys(("timeout", "memory"), lambda table, key: str(table[key])),
        "known": lambda table, key: tuple(map(beside, texts_at(table, key))),
        **dict.fromkeys(
            (*REPORTS, "write_known", "declared"), lambda table, key: beside(text_at(table, key))
        ),
    }


def _names(table: Table, key: str) -> tuple[str, ...]:
    # These load NumPy, which must wait until the number of its threads is set.
    from ..core.formats import dtype_name
    from ..known.facts import checkable_names
    from ..places.lookup import known_place, place_names

    if key == "dtypes":
        return tuple(map(dtype_name, words_at(table, key)))
    spelt = {name.lower(): name for name in (place_names() if key == "places" else checkable_names())}
    if key == "places":
        return tuple(spelt.get(word) or known_place(word) for word in words_at(table, key))
    return tuple(spelt[require_one_of("op", word, spelt)] for word in words_at(table, key))


def _effort(table: Table, key: str) -> str:
    from ..inputs.draws import DRAWS

    return require_one_of(key, text_at(table, key).lower(), DRAWS)


def _whole_number(table: Table, key: str) -> int:
    try:
        return int(str(table[key]))
    except ValueError:
        raise UsageError(f"{key} must be a whole number, not {table[key]!r}") from None


def _switch(table: Table, key: str) -> bool:
    if (word := str(table[key]).strip().lower()) not in ("true", "false"):
        raise UsageError(f"{key} must be true or false, not {table[key]!r}")
    return word == "true"
