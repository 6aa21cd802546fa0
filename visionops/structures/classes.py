"""The names of classes, and the ids that keep classes from several sources apart."""

import numbers
import unicodedata
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

_Key = TypeVar("_Key", bound=Hashable)


class Names(Mapping[int, str]):
    """Class names by id. It is checked once and cannot change, so a detector's results all share one."""

    def __init__(self, names: Mapping[int, str] | Iterable[str] = ()) -> None:
        if not isinstance(names, Mapping):
            names = dict(enumerate(require_names(names, "names")))
        if not all(isinstance(class_id, numbers.Integral) for class_id in names):
            raise TypeError(f"names must map class ids to names, got {names!r:.60}")
        self._names = dict(zip(map(int, names), require_names(names.values(), "names"), strict=True))

    def __getitem__(self, class_id: int) -> str:
        return self._names[class_id]

    def __iter__(self) -> Iterator[int]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return repr(self._names)


def folded(name: str) -> str:
    """Return one spelling for the names that Windows or macOS takes to be the same."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def distinct(names: Iterable[str]) -> tuple[str, ...]:
    """Return the first spelling of each name."""
    spellings: dict[str, str] = {}
    for name in dict.fromkeys(names):
        spellings.setdefault(folded(name), name)
    return tuple(spellings.values())


def require_names(names: Any, argument: str) -> tuple[str, ...]:
    """Return a sequence of names, none of them blank."""
    if isinstance(names, str | bytes | Mapping | set | frozenset) or not isinstance(names, Iterable):
        raise TypeError(f"{argument} must be a sequence of strings, got {names!r:.60}")
    given = tuple(names)
    for name in given:
        if not isinstance(name, str):
            raise TypeError(f"{argument} must hold strings, got {name!r:.60}")
        if not name.strip():
            raise ValueError(f"{argument} must hold no blank name, got {name!r:.60}")
    return tuple(map(str, given))  # NumPy's strings become plain ones


def require_class_names(names: Any, count: int) -> tuple[str, ...]:
    """Return a model's names: none, or a different one for each of its `count` classes."""
    given = require_names(names, "class_names")
    if given and not len(given) == len(distinct(given)) == count:
        raise ValueError(f"class_names must be empty, or have a different name for each of {count}, got {given!r:.200}")
    return given


def distinct_ids(claims: Iterable[tuple[_Key, int]]) -> dict[_Key, int]:
    """Give each class the id that it first claims or, if an earlier class has that, the next that nobody claims."""
    wanted: dict[_Key, int] = {}
    for key, class_id in claims:
        wanted.setdefault(key, class_id)
    claimed = set(wanted.values())
    free, ids = set(claimed), {}
    for key, class_id in wanted.items():
        if class_id in free:
            free.remove(class_id)
        else:
            while class_id in claimed:
                class_id = (class_id + 1) % 2**31
            claimed.add(class_id)
        ids[key] = class_id
    return ids
