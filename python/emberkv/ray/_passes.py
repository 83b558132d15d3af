"""Passes, imports and exports on all shards at once.

Each shard saves its part beside the target, and the first joins the parts. A shard remembers its pass
until that is done, so that trying again neither repeats a shrink nor loses a delta.
"""

import dataclasses
import shutil
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray

from .._errors import BadInputError
from .._jobs import Job, Progress
from ._shard import series

if TYPE_CHECKING:
    from ._rows import Shards

_FIGURES = ("kept", "dropped", "saved", "bytes_before", "bytes_after")


def _follow(shards: "Shards", calls: list[Any], progress: Progress | None) -> list[Any]:
    try:
        while ray.wait(calls, num_returns=len(calls), timeout=0.1)[1]:
            if progress is not None:
                done, total = map(sum, zip(*shards.all("progress"), strict=True))
                if total:
                    progress(done, total)
    except BaseException:
        while ray.wait(calls, num_returns=len(calls), timeout=0.1)[1]:
            shards.all("cancel")
        raise
    reports: list[Any] = shards.wait(calls)
    return reports


def _load(shards: "Shards", job: Job, progress: Progress | None) -> dict[str, Any]:
    loads = (dataclasses.replace(job, shard=(n, shards.count)) for n in range(shards.count))
    outcomes = _follow(
        shards, [shards.start(n, "load", own) for n, own in enumerate(loads)], progress
    )
    # Some shards may have it from a try that failed on others.
    reports = [outcome for outcome in outcomes if isinstance(outcome, dict)]
    if not reports:
        raise outcomes[0]
    sums = {name: sum(own[name] for own in reports) for name in ("imported", "deleted")}
    return sums | {"skipped": reports[0]["skipped"], "rows": sum(shards.all("read", "len"))}


def run(shards: "Shards", job: Job) -> dict[str, Any]:
    if job.kind == "policy" or (job.save or "").lower() == "hot":
        raise BadInputError("a sharded table has no policies and no `hot` saves")
    progress, path = job.progress, None if job.path is None else Path(job.path).absolute()
    job = dataclasses.replace(job, progress=None, path=path, save=job.save and job.save.lower())
    if job.kind == "import":
        return _load(shards, job, progress)

    ticket, parts = uuid.uuid4().hex, None
    if path is not None:
        if path.resolve().is_relative_to(shards.path.resolve()):
            raise BadInputError(f"cannot save to {path}: it is inside the table")
        if job.format is None and path.suffix.lower() in (".parquet", ".safetensors"):
            job.format = path.suffix[1:].lower()
        name = ticket if job.kind == "export" else f"{series(job)}-{shards.identity}"
        parts = next(up for up in path.parents if "{n}" not in str(up)) / f".emberkv-{name}"
    if job.kind == "pass":
        number = shards.each("check_pass", ((job, n == 0) for n in range(shards.count)))[0]
    plain = dataclasses.replace(job, precision=None, servers=1)
    jobs = (dataclasses.replace(plain, path=parts and parts / str(n)) for n in range(shards.count))
    try:
        calls = [shards.start(n, "compact", ticket, own) for n, own in enumerate(jobs)]
        reports = _follow(shards, calls, progress)
        if job.dry_run:
            joined = {"to": path and str(path).replace("{n}", str(number))}
        else:
            saved = [report.get("saved_to") or report["to"] for report in reports if parts]
            joined = shards.one(0, "join", saved, job, shards.actors[1:])
    finally:
        if parts is not None and job.kind == "export":
            shutil.rmtree(parts, ignore_errors=True)
    if job.kind == "export":
        return joined
    return {name: sum(own[name] for own in reports) for name in _FIGURES} | {
        "saved_to": joined["to"]
    }
