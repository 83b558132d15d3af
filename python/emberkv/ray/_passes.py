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


def run(shards: "Shards", job: Job) -> dict[str, Any]:
    if job.kind == "policy" or (job.save or "").lower() == "hot":
        raise BadInputError("a sharded table has no policies and no `hot` saves")
    progress, count = job.progress, len(shards.actors)
    path = None if job.path is None else Path(job.path).absolute()
    job = dataclasses.replace(job, progress=None, path=path, save=job.save and job.save.lower())
    if job.kind == "import":
        loads = (dataclasses.replace(job, shard=(number, count)) for number in range(count))
        calls = [shards.start(number, "load", own) for number, own in enumerate(loads)]
        reports = _follow(shards, calls, progress)
        sums = {name: sum(own[name] for own in reports) for name in ("imported", "deleted", "rows")}
        return sums | {"skipped": reports[0]["skipped"]}

    if (
        path is not None
        and job.format is None
        and path.suffix.lower() in (".parquet", ".safetensors")
    ):
        job.format = path.suffix[1:].lower()
    if job.kind == "pass":
        shards.each("check_pass", ((job, number == 0) for number in range(count or 1)))
    folder = path and next(folder for folder in path.parents if "{n}" not in str(folder))
    parts = folder and folder / f".emberkv-{job.kind}-{shards.identity}"
    ticket = uuid.uuid4().hex
    own = dataclasses.replace(job, precision=None, servers=1)
    jobs = (dataclasses.replace(own, path=parts and parts / str(n)) for n in range(count or 1))
    calls = [shards.start(number, "compact", ticket, own) for number, own in enumerate(jobs)]
    reports = _follow(shards, calls, progress)

    joined = {"to": path and str(path)}
    if parts is not None and not job.dry_run:
        saved = [Path(report.get("saved_to") or report["to"]) for report in reports]
        joined = shards.one(0, "join", saved, job)
    if job.kind == "pass" and not job.dry_run:
        shards.all("end_pass")
    if parts is not None and not job.dry_run:
        for folder in {part.parent for part in saved}:
            shutil.rmtree(folder, ignore_errors=True)
    if job.kind == "export":
        return joined
    return {name: sum(own[name] for own in reports) for name in _FIGURES} | {
        "saved_to": joined["to"]
    }
