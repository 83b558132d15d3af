"""Passes, imports and exports, which every kind of table has, and their reports."""

import datetime
import json
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from ._arguments import Day, StrPath, as_day, as_json, as_size, whole_number

if TYPE_CHECKING:
    from ._native import Blocks, Keyed, Rows
    from ._store import Store

Progress: TypeAlias = Callable[[int, int], object]


@dataclass(frozen=True)
class Report:
    """What a pass did. `kept` is what it left, and the bytes are on disk."""

    kept: int
    dropped: int
    saved: int
    bytes_before: int
    bytes_after: int
    saved_to: str | None


@dataclass(frozen=True)
class Imported:
    """What an import did. `rows` is what the table has afterwards."""

    imported: int
    deleted: int
    skipped: int
    rows: int


@dataclass(frozen=True)
class Exported:
    """How many rows or values an export wrote, and where."""

    exported: int
    to: str


@dataclass(frozen=True)
class Trained:
    """What a run on click logs did. `skipped` examples were trained on by an earlier run."""

    examples: int
    skipped: int
    held_out: int
    rows: int
    auc: float | None
    log_loss: float | None


@dataclass
class Job:
    kind: str
    path: StrPath | None
    format: str | None
    progress: Progress | None
    _: KW_ONLY
    precision: str | None = None
    servers: int = 1
    day: Day | None = None
    force: bool = False
    shrink: bool = False
    save: str | None = None
    dry_run: bool = False
    rate: int | str | None = None
    skip_non_finite: bool = False
    policy: dict[str, object] | None = None
    shard: tuple[int, int] = (0, 1)

    def __post_init__(self) -> None:
        self.servers = whole_number(self.servers, "servers", 32)
        self.day = None if self.day is None else as_day(self.day)
        self.rate = None if self.rate is None else as_size(self.rate, "rate")


class BaseTable:
    """What both kinds of table have.

    Ctrl-C stops a pass, import or export, and it then changes nothing unless rows were written
    beside it. Each takes a `progress` function, which hears the work done and the work in all, and
    can also stop it by raising.
    """

    _native: "Rows | Keyed | Blocks[Any]"

    def __init__(self, store: "Store", name: str) -> None:
        self.store = store
        self.name = name

    def __repr__(self) -> str:
        return f"<emberkv.{type(self).__name__} {self.name!r} of {str(self.store.path)!r}>"

    def __reduce__(self) -> str:
        raise TypeError(
            f"table {self.name!r} cannot be pickled or copied; save a model's state_dict(), "
            "and open a tag of the store in another process"
        )

    @property
    def options(self) -> dict[str, Any]:
        """Every option with its value. A group's members have names such as `embed_sgd.rule`."""
        options: dict[str, Any] = json.loads(self._native.options())
        return options

    def alter(self, **options: Any) -> None:
        """Changes options, other than those that shape the data."""
        self._native.alter(as_json(options))

    def compact(
        self,
        *,
        shrink: bool = False,
        save: str | None = None,
        to: StrPath | None = None,
        format: str | None = None,
        precision: str | None = None,
        servers: int = 1,
        day: Day | None = None,
        force: bool = False,
        dry_run: bool = False,
        rate: int | str | None = None,
        progress: Progress | None = None,
    ) -> Report:
        """Runs a pass and commits it: sets the `day`, shrinks, and then saves.

        `save` is a kind such as `"checkpoint"` or `"changes"`, and `{n}` in `to` stands for its
        number. With neither a shrink nor a save, it only reclaims space. `rate` is the most bytes
        to read in a second. Other threads go on writing, and their calls count as coming after it.
        """
        job = Job(
            "pass",
            to,
            format,
            progress,
            precision=precision,
            servers=servers,
            day=day,
            force=force,
            shrink=shrink,
            save=save,
            dry_run=dry_run,
            rate=rate,
        )
        return Report(**json.loads(self._native.run(job)))

    def set_policy(
        self,
        name: str,
        *,
        every: float | datetime.timedelta,
        shrink: bool = False,
        save: str | None = None,
        to: StrPath | None = None,
        format: str | None = None,
        precision: str | None = None,
        servers: int = 1,
        rate: int | str | None = None,
        keep: int | None = None,
        set_day: bool = False,
    ) -> None:
        """Stores a pass for the store's owner to run in the background, `every` so many seconds.

        It deletes its saves but for the last `keep`, and with a base go its deltas. With `set_day`
        each pass sets the table's day to today's, in UTC. The rest is as for `compact`.
        """
        every = every if isinstance(every, datetime.timedelta) else datetime.timedelta(0, every)
        job = Job(
            "policy",
            to,
            format,
            None,
            precision=precision,
            servers=servers,
            shrink=shrink,
            save=save,
            rate=rate,
        )
        job.policy = {
            "name": name,
            "every": max(every, datetime.timedelta()),
            "keep": None if keep is None else whole_number(keep, "keep", 32),
            "set_day": set_day,
        }
        self._native.run(job)

    def remove_policy(self, name: str) -> None:
        """Removes a policy. A pass that it has begun goes on."""
        self.store._native.remove_policy(self.name, name)

    def cancel_pass(self) -> bool:
        """Stops the pass over this table, whoever began it. Returns whether there was one."""
        return self.store._native.cancel_pass(self.name)

    def import_from(
        self,
        path: StrPath,
        *,
        format: str | None = None,
        day: Day | None = None,
        force: bool = False,
        skip_non_finite: bool = False,
        progress: Progress | None = None,
    ) -> Imported:
        """Adds all that a file or save holds, or none of it, and commits."""
        job = Job(
            "import", path, format, progress, day=day, force=force, skip_non_finite=skip_non_finite
        )
        return Imported(**json.loads(self._native.run(job)))

    def export_to(
        self,
        path: StrPath,
        *,
        format: str | None = None,
        precision: str | None = None,
        servers: int = 1,
        progress: Progress | None = None,
    ) -> Exported:
        """Writes the whole table as it is now. Writers need not wait."""
        job = Job("export", path, format, progress, precision=precision, servers=servers)
        return Exported(**json.loads(self._native.run(job)))
