"""The actor that owns one shard's store.

Ray restarts it, and repeats the calls that it had not answered. So a push is journalled before it is
applied, and has a ticket by which a repeat is known. Any other write commits, and is safe to repeat.
"""

import contextlib
import dataclasses
import itertools
import json
import shutil
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

from .. import _native, _store
from .._errors import BadInputError, Error, LockedError, NotFoundError
from .._jobs import Job
from ._cluster import LostShardError, get
from ._journal import Journal

TABLE = "rows"
# The store is committed once its journal is this large, or as large as its budget.
_JOURNAL_BYTES = 256 << 20
_MOST_TRAINERS = 10_000
_CHAINED = ("base", "delta", "changes", "day-end")


def create(folder: Path, identity: str, options: dict[str, Any]) -> None:
    with _store.open(folder / "store", memory="8MiB") as store:
        store.ctr(TABLE, **options)
        store.typed("shard").update(identity=identity, generation=0, tickets={})


def _open(folder: Path, resources: dict[str, Any]) -> _store.Store:
    # The process that had it may still be dying.
    for _ in range(20):
        with contextlib.suppress(LockedError):
            return _store.open(folder / "store", create=False, **resources)
        time.sleep(0.1)
    raise LockedError(f"{folder} is already open; close the other owner first")


class Shard:
    def __init__(self, folder: Path, resources: dict[str, Any]) -> None:
        self._failure: Exception | None = None
        try:
            self._recover(folder, resources)
        except NotFoundError:
            self._failure = LostShardError(f"{folder} is gone; import a save into a new table")
        except (Error, OSError, TypeError) as error:
            self._failure = error

    def _recover(self, folder: Path, resources: dict[str, Any]) -> None:
        self._store = _open(folder, resources)
        self._table, self._notes = self._store.ctr(TABLE), self._store.typed("shard")
        self._rows, self._piece = self._table._native, _native.Piece(self._table._native)
        self._journal = Journal(folder / "journal", self._notes["generation"])
        self._room = max(_JOURNAL_BYTES, self._store.stats()["memory_budget"])
        self._tickets: dict[str, int] = self._notes["tickets"]
        self._writing, self._passing = threading.Lock(), threading.Lock()
        self._readings: dict[str, _native.RowScan | _native.Parcels] = {}
        self._progress = (0, 0)
        for batch, record in self._journal.replay():
            self._apply(*msgpack.unpackb(record), is_done=batch < self._piece.batches())
        self._checkpoint()

    def call(self, name: str, *arguments: Any) -> Any:
        """Runs one of the methods below."""
        if self._failure is not None:
            raise self._failure
        return getattr(self, name)(*arguments)

    def _checkpoint(self) -> None:
        """The caller keeps writers out. Whichever commit has the new generation has every batch."""
        self._tickets = dict(list(self._tickets.items())[-_MOST_TRAINERS:])
        self._notes["tickets"] = self._tickets
        self._notes["generation"] = self._journal.generation + 1
        self._journal.restart()
        self._store.commit()
        self._creates = self._table.options["create_on_pull"]

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        with self._writing:
            self._checkpoint()
            yield
            self._checkpoint()

    def _log(self, record: bytes) -> None:
        if self._journal.size > self._room:
            self._checkpoint()
        self._journal.append(self._piece.batches(), record)

    def _apply(
        self,
        keys: bytes,
        values: bytes | None = None,
        ticket: tuple[str, int] | None = None,
        mark: int | None = None,
        rate: float | None = None,
        *,
        is_done: bool = False,
    ) -> None:
        if not is_done and values is None:
            self._table.pull(np.frombuffer(keys, np.uint64))
        elif not is_done and values is not None:
            pushes = np.frombuffer(values, np.float32).reshape(-1, self._table.push_width)
            last = self._table.mark
            # Trainers may race, and the arbiter has accepted this mark.
            mark = None if mark is None or (last is not None and mark <= last) else mark
            self._rows.push(np.frombuffer(keys, np.uint64), pushes, mark, rate, False)
        if ticket is not None:
            self._tickets.pop(ticket[0], None)
            self._tickets[ticket[0]] = ticket[1]

    def push(self, record: bytes, is_arbiter: bool, _accepted: None = None) -> None:
        keys, values, ticket, mark, rate = msgpack.unpackb(record)
        with self._writing:
            if self._tickets.get(ticket[0], -1) >= ticket[1]:
                return
            if mark is not None and (last := self._table.mark) is not None and mark <= last:
                if is_arbiter:
                    return self._table.push([], [], mark=mark)
                # The job that is resuming had got this far here.
                if mark == last or mark <= (self._notes.get("resumed") or -1):
                    return
            self._log(record)
            self._apply(keys, values, ticket, mark, rate)

    def pull(self, keys: bytes, peek: bool) -> bytes:
        if peek or not self._creates:
            return self._table.pull(np.frombuffer(keys, np.uint64), create=False).tobytes()
        with self._writing:
            self._log(msgpack.packb([keys]))
            return self._table.pull(np.frombuffer(keys, np.uint64)).tobytes()

    def read(self, name: str, *arguments: Any) -> Any:
        return getattr(self._rows, name)(*map(_aligned, arguments))

    def write(self, name: str, *arguments: Any) -> Any:
        with self._alone():
            if name == "restore":
                self._notes.update({"resumed": None, "passes": {}})
            return getattr(self._rows, name)(*map(_aligned, arguments))

    def describe(self) -> dict[str, Any]:
        return {name: self._notes.get(name) for name in ("identity", "is_whole", "arbiter")}

    def choose(self, options: dict[str, Any]) -> None:
        with self._alone():
            self._store.ctr(TABLE, **options)

    def begin(self, arbiter: int) -> None:
        with self._alone():
            self._notes.update(is_whole=True, arbiter=arbiter, resumed=self._table.mark)

    def read_on(self, reading: str, start: str | None) -> Any:
        """The next few rows of a reading, which `start`s as a `"scan"` or in `"parcels"`."""
        if start is not None:
            self._readings[reading] = (
                self._rows.scan() if start == "scan" else self._piece.parcels(1)
            )
        if reading not in self._readings:
            raise LostShardError("a shard was restarted while its rows were read; try again")
        return self._readings[reading].take()

    def end_reading(self, reading: str) -> None:
        self._readings.pop(reading, None)

    def commit(self) -> None:
        with self._writing:
            self._checkpoint()

    def tag(self, name: str, is_wanted: bool) -> None:
        with self._writing:
            if name in self._store.tags():
                self._store.delete_tag(name)
            if is_wanted:
                self._store.tag(name)

    def tag_names(self, current: bool) -> list[str]:
        return self._store.tags(current=current)

    def tags(self) -> dict[str, int]:
        """The table's stamp at each tag."""
        path = self._store.path
        tagged = (
            _store.open(path, tag=tag, memory="8MiB", threads=1) for tag in self._store.tags()
        )
        return {str(store.opened_at): store.ctr(TABLE).stamp for store in tagged}

    def stats(self) -> dict[str, Any]:
        return self._store.stats()

    def close(self) -> None:
        self.commit()
        self._store.close()
        self._journal.close()

    def origin(self) -> str:
        return self._piece.origin()

    def adopt(self, origin: str) -> None:
        with self._alone():
            self._piece.adopt(origin)

    def receive(self, parcel: bytes) -> int:
        return self._piece.receive(parcel)

    def send(self, shards: list[Any]) -> int:
        return send(self._piece, shards)

    def progress(self) -> tuple[int, int]:
        return self._progress

    def cancel(self) -> bool:
        return self._table.cancel_pass()

    def _run(self, job: Job) -> Any:
        def tell(done: int, total: int) -> None:
            self._progress = done, total

        self._progress = (0, 0)
        return json.loads(self._rows.run(dataclasses.replace(job, progress=tell)))

    def load(self, job: Job) -> Any:
        """Gives the refusal instead, if this shard has that save already."""
        with self._alone():
            try:
                return self._run(job)
            except BadInputError as error:
                if "already imported" in str(error):
                    return error
                raise

    def _table_stats(self) -> Any:
        return next(table for table in self._store.stats()["tables"] if table["name"] == TABLE)

    def _last_pass(self) -> dict[str, Any]:
        last: dict[str, Any] = [{"began": None}, *self._table_stats()["passes"]][-1]
        return last

    def _unended(self) -> dict[str, Any]:
        """By `series`, the request and report of each pass that was made here and maybe not on all shards."""
        requests, last = self._notes.get("passes", {}), self._last_pass()
        made = {series: {"report": last} | request for series, request in requests.items()}
        return {
            series: own for series, own in made.items() if own["report"]["began"] != own["after"]
        }

    def check_pass(self, job: Job, is_first: bool) -> int:
        """Returns the number of the next save."""
        owed = self._unended().get("chained") if series(job) == "chained" else None
        if owed and not Path(owed["report"]["saved_to"]).exists():
            if job.save not in ("base", "day-end") and owed["steps"]["save"] != "day-end":
                raise BadInputError(
                    "the parts of a save that failed half way are gone; save a base"
                )
        elif owed and owed["steps"] != _steps(job):
            raise BadInputError(f"a pass with {owed['steps']} failed half way; run it again")
        elif is_first and not owed:
            self._piece.check_save(job)
        return int(self._table_stats()["saves"]) + 1

    def compact(self, ticket: str, job: Job) -> Any:
        """`job` saves to this shard's part, if it saves."""
        if not self._passing.acquire(blocking=False):
            raise BadInputError("another pass or export of this table is under way")
        try:
            if job.kind == "pass" and not job.dry_run:
                made, request = self._unended(), {"ticket": ticket, "steps": _steps(job)}
                if earlier := made.get(series(job)):
                    is_owed = (
                        series(job) == "chained" and Path(earlier["report"]["saved_to"]).exists()
                    )
                    if is_owed or earlier["ticket"] == ticket:
                        return earlier["report"]
                    job.shrink &= earlier["steps"] != _steps(job)
                with self._alone():
                    request["after"] = self._last_pass()["began"]
                    self._notes["passes"] = made | {series(job): request}
            if job.path is not None and not job.dry_run:
                shutil.rmtree(job.path, ignore_errors=True)
            return self._run(job)
        finally:
            self._passing.release()

    def join(self, parts: list[str], job: Job, others: list[Any]) -> Any:
        """Joins the parts, if there are any, and ends the pass on all shards even if the caller is gone."""
        joined = json.loads(self._piece.join(parts, job)) if parts else {"to": None}
        if job.kind == "pass":
            get([other.call.remote("end_pass", series(job)) for other in others])
            self.end_pass(series(job))
        for folder in {Path(part).parent for part in parts}:
            shutil.rmtree(folder, ignore_errors=True)
        return joined

    def end_pass(self, series: str) -> None:
        with self._alone():
            self._notes["passes"] = {
                name: own for name, own in self._unended().items() if name != series
            }


def series(job: Job) -> str:
    """A chained save uses something up, so its parts have to be kept until they are joined."""
    return "chained" if job.save in _CHAINED else "plain"


def _aligned(argument: Any) -> Any:
    """An array that came inside a message may lie at any address."""
    return argument.copy() if isinstance(argument, np.ndarray) else argument


def _steps(job: Job) -> dict[str, Any]:
    return {"day": job.day, "shrink": job.shrink, "save": job.save, "format": job.format}


def send(piece: _native.Piece, shards: list[Any]) -> int:
    """Gives each of `shards` its share of the rows, a few parcels at a time. Returns the rows sent."""
    parcels = iter(piece.parcels(len(shards)).take, None)
    calls = (shards[number].call.remote("receive", parcel) for number, parcel in parcels)
    return sum(sum(get(some)) for some in iter(lambda: list(itertools.islice(calls, 8)), []))
