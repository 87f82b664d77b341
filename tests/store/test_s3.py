"""A home on S3, used by machines that share nothing else."""

import asyncio
import json
from itertools import count

import pytest
from botocore.exceptions import ClientError
from s3fs import S3FileSystem
from s3fs.errors import translate_boto_error
from shop import answer

from stackelberg_core import StackelbergOptimizer, UserError, load_program
from stackelberg_core.store import locks
from stackelberg_core.store.home import Home, files_in, location, write_atomically
from stackelberg_core.store.journal import journal_in
from stackelberg_core.store.locks import locked


@pytest.fixture
def machine(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 6.0)

    def use(name):
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / name))
        (home := Home.at()).create()
        return home

    return use


async def test_another_machine_resumes_and_pays_for_nothing_twice(bucket, machine, shop, tmp_path, sql):
    spec = shop.write_spec(tmp_path, models={name: shop.model(name, concurrency=8) for name in ("task", "reflection")})
    expected = await StackelbergOptimizer.from_file(spec, home=tmp_path / "undisturbed").optimize()
    for name in ("spec.yaml", "rows.jsonl"):
        write_atomically(location(f"{bucket}/work/{name}"), (tmp_path / name).read_bytes())
    shop.requests.clear()
    optimizer = StackelbergOptimizer.from_file(f"{bucket}/work/spec.yaml")
    machine("first")
    running, loop, calls = asyncio.ensure_future(optimizer.optimize()), asyncio.get_running_loop(), count()
    shop.models["task"] = lambda body: (next(calls) == 150 and loop.call_soon_threadsafe(running.cancel), answer(body))[
        1
    ]
    with pytest.raises(asyncio.CancelledError):
        await running
    home = machine("second")
    result = await optimizer.optimize()
    assert (result.best, result.rounds) == (expected.best, expected.rounds)
    assert len(shop.requests) - len(set(map(json.dumps, shop.requests))) <= 8
    assert sql("SELECT verdict, calls = (SELECT sum(calls) FROM audit) FROM runs") == [("improved", True)]
    assert load_program(result.program).modules == result.best.modules
    assert len(files_in(home.run_folder(result.run_id) / "journal")) == 1


async def test_a_flushed_line_survives_a_writer_that_never_closes(machine):
    folder = machine("any").run_folder("run")
    for lines in ([b"a", b"b"], [b"c"]):
        await (journal := journal_in(folder)).read()
        for line in lines:
            journal.append(line)
            await journal.flush()
    assert await journal_in(folder).read() == [b"a", b"b", b"c"]


async def test_one_machine_at_a_time_holds_a_run(machine):
    inside, most = [], []

    async def hold(home):
        async with locked(home, home.run_folder("run")):
            inside.append(home)
            await asyncio.sleep(0.3)
            most.append(len(inside))
            inside.remove(home)

    await asyncio.gather(*(hold(machine(name)) for name in "abc"))
    assert most == [1, 1, 1]


async def test_a_dead_holders_lease_runs_out_and_an_overtaken_one_stops(machine, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 2.0)
    leases = (home := machine("any")).run_folder("run") / "leases"
    write_atomically(leases / "000000", b'{"machine": "gone"}')

    async def hold():
        async with locked(home, leases.parent):
            write_atomically(leases / "000002", b'{"machine": "another"}')
            await asyncio.sleep(60)

    with pytest.raises(asyncio.CancelledError):
        await asyncio.ensure_future(hold())
    assert len(files_in(leases)) == 3


@pytest.mark.parametrize(("status", "code"), [(409, "ConditionalRequestConflict"), (412, "PreconditionFailed")])
async def test_the_loser_of_a_race_for_a_lease_tries_again(machine, monkeypatch, status, code):
    leases, usual = (home := machine("any")).run_folder("run") / "leases", S3FileSystem._call_s3
    losses = [ClientError({"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": status}}, "PutObject")]

    async def racing(self, *arguments, **options):
        if "IfNoneMatch" in options and losses:
            raise translate_boto_error(losses.pop())
        return await usual(self, *arguments, **options)

    monkeypatch.setattr(S3FileSystem, "_call_s3", racing)
    async with locked(home, leases.parent):
        assert (losses, len(files_in(leases))) == ([], 1)


def test_a_missing_bucket_is_a_clear_error(bucket):
    with pytest.raises(UserError, match="Cannot write to s3://"):
        Home.at(f"{bucket}-missing/home").create()
