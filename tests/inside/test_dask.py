"""cokern.dask, as `pip install './python[dask]'` installs it."""

import json
import operator
import os
import socket
import sys
import time
from pathlib import Path

import pytest

from support.guests import Guest, listed
from support.programs import BUILD, cokern, execute, wait_until

SITE = BUILD / "test/dask"
sys.path.insert(0, str(SITE))

from cokern.dask import CokernCluster, GuestError  # noqa: E402
from distributed import Client  # noqa: E402

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
# Python takes long to import Dask in the emulator.
PATIENCE = 600
QUIET = {"scheduler_options": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}


def guests():
    return {guest["name"]: guest for guest in listed()}


def workers(client):
    return {it["name"]: address for address, it in client.scheduler_info()["workers"].items()}


def test_the_word_count():
    env = os.environ | {"PYTHONPATH": str(SITE)}
    example = [sys.executable, EXAMPLES / "dask/wordcount.py"]
    lines = execute(*example, env=env, timeout=PATIENCE).output().splitlines()
    assert all(" at vsock://" in line and " 0 parts" not in line for line in lines[:2])
    text = "cat /usr/share/common-licenses/* | grep -aoE '[[:alnum:]_]+' | wc -l"
    assert lines[-1].startswith(f"{execute('sh', '-c', text).output()} words")


@pytest.fixture(scope="class")
def client(before_the_group):
    with CokernCluster(n_workers=2, memory="384M", **QUIET) as cluster, Client(cluster) as client:
        yield client
    assert not guests()


class TestOneCluster:
    @pytest.fixture(autouse=True)
    def before(self):
        """Its guests come and go."""

    def test_results_go_from_worker_to_worker_over_their_link(self, client):
        first, second = workers(client)
        assert guests()[first]["links"] == [second]
        assert all(guest["address"] is None for guest in guests().values())
        data = client.submit(os.urandom, 16 << 20, workers=[first])
        assert client.submit(len, data, workers=[second]).result(PATIENCE) == 16 << 20
        ((fetch,),) = client.run(
            lambda dask_worker: list(dask_worker.transfer_incoming_log),
            workers=[workers(client)[second]],
        ).values()
        assert fetch["who"] == f"vsock://{guests()[first]['cid']}:{fetch['who'].split(':')[-1]}"

    def test_a_stranger_is_turned_away(self, client):
        name, address = workers(client).popitem()
        with socket.socket(socket.AF_VSOCK) as stranger:
            stranger.connect(tuple(map(int, address.removeprefix("vsock://").split(":"))))
            stranger.sendall(bytes(64))
            # A challenge and a proof, and nothing of Dask's.
            assert len(stranger.makefile("rb").read()) == 64
        assert client.submit(socket.gethostname, workers=[name]).result(PATIENCE) == name

    def test_a_job_outlives_a_workers_kernel(self, client):
        victim, _ = before = list(workers(client))
        parts = client.map(lambda number: time.sleep(0.5) or number * number, range(40))
        total = client.submit(sum, parts)
        wait_until(lambda: client.has_what()[workers(client)[victim]], "results on the victim")
        assert not total.done()
        Guest(victim).exec("sh", "-c", "echo c >/proc/sysrq-trigger")
        assert total.result(PATIENCE) == sum(number * number for number in range(40))
        wait_until(lambda: len(workers(client).keys() - before) == 1, "a new worker", PATIENCE)
        assert guests().keys() == workers(client).keys()

    def test_a_worker_that_hangs_is_replaced(self, client, monkeypatch):
        victim, _ = before = list(workers(client))
        scheduler, address = client.cluster.scheduler, workers(client)[victim]
        process = client.run(os.getpid, workers=[address])[address]
        Guest(victim).exec("sh", "-c", f"kill -STOP {process}")

        def is_given_up():
            client.cluster.sync(scheduler.check_worker_ttl)
            return victim not in workers(client)

        # Dask would look only every five minutes.
        with monkeypatch.context() as patch:
            patch.setattr(scheduler, "worker_ttl", 30)
            wait_until(is_given_up, "the scheduler to give it up", PATIENCE)
        wait_until(lambda: len(workers(client).keys() - before) == 1, "a new worker", PATIENCE)
        wait_until(lambda: guests().keys() == workers(client).keys(), "its guest to end", PATIENCE)

    def test_scaling_down_keeps_results(self, client):
        kept = [client.scatter(name, workers=[name]) for name in workers(client)]
        names = list(workers(client))
        client.cluster.scale(1)
        wait_until(lambda: len(guests()) == 1, "a guest to end")
        assert client.gather(kept) == names

    def test_adapting_fills_the_machine_and_empties_it(self, client):
        cpus = len(json.loads(cokern("topology", "--json").output())["cpus"])
        client.cluster.adapt(minimum=0, target_duration="1s")
        wait_until(lambda: not guests(), "the idle worker to go")
        parts = client.map(lambda number: time.sleep(2) or number, range(10_000, 10_400))
        wait_until(lambda: len(workers(client)) == cpus - 1, "every spare CPU", PATIENCE)
        assert client.submit(operator.neg, parts[0], priority=9).result(PATIENCE) == -10_000
        client.cancel(parts)
        wait_until(lambda: not guests(), "every worker to go", PATIENCE)


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"memory": "1T"}, GuestError, "1T"),
        ({"memory": "1 banana"}, GuestError, "unknown unit"),
        ({"run_options": "--guard"}, TypeError, "a list of words"),
        ({"n_workers": 18}, ValueError, "allows 17"),
        ({"scheduler": "localhost:8786"}, ValueError, "the guest's own"),
    ],
)
def test_a_mistake_is_explained(options, kind, words):
    with pytest.raises(kind, match=words):
        CokernCluster(**QUIET | options)
