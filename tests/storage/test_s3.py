"""Tables, checkpoints and savepoints in S3."""

import gzip
import io
import json
import random
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import KEY, SECRET, eventually, free_port, numbers
from proxy import Proxy

OFTEN = "SET 'execution.checkpointing.interval' = '100 ms';"
BATCH = "SET 'execution.runtime-mode' = 'batch';"
WATCHED = ", 'source.monitor-interval' = '50 ms'"
ONE_WRITER = ", 'sink.parallelism' = '1'"
# With it, a few thousand rows make a file of several parts.
PADDING = "REPEAT(MD5(CAST(n AS STRING)), 32)"


def lines_in(store, prefix):
    keys = [key for key in store.keys(prefix) if "/_" not in key]
    return sorted(line for key in keys for line in store.get(key).decode().splitlines())


def checkpoint(plimsoll, state):
    shown = json.loads("".join(plimsoll.call("state", "show", state, "--format", "json").wait()))
    return max([job["checkpoint"] for job in shown["jobs"]], default=0)


@pytest.mark.parametrize("form", ["csv", "json", "avro", "parquet"])
def test_what_is_written_is_read_back(plimsoll, store, form):
    policy = ", 'sink.partition-commit.policy.kind' = 'success-file'"
    table = plimsoll.table("t", "(n BIGINT, text STRING, p STRING) PARTITIONED BY (p)", form, policy)
    place = "CASE WHEN n = 0 THEN 'ä +/%?' ELSE 'b' END"
    plimsoll.run(f"{numbers('s', 12000)} {table} INSERT INTO t SELECT n, {PADDING}, {place} FROM s")
    query = f"SELECT p, COUNT(*), SUM(n) FROM t WHERE text = {PADDING} GROUP BY p"
    assert plimsoll.run(BATCH + table + query) == ["+I[b, 11999, 71994000]", "+I[ä +/%?, 1, 0]"]
    keys = store.keys(plimsoll.prefix)
    assert len(keys) == 4 and f"{plimsoll.prefix}/t/p=b/_SUCCESS" in keys
    assert not store.uploads()

    plimsoll.run(f"{BATCH} {table} INSERT OVERWRITE t VALUES (5, '', 'b')")
    assert plimsoll.run(f"{table} SELECT n FROM t") == ["+I[0]", "+I[5]"]


def test_objects_of_other_programs(plimsoll, store):
    root = f"{plimsoll.prefix}/t"
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: store.put(f"{root}/{n % 3}/{n}.csv", f"{n}\r\n"), range(1100)))
    store.put(f"{root}/packed.csv.gz", gzip.compress(b"\xef\xbb\xbf1"))
    for hidden, body in [("_tmp/a.csv", "x"), (".a", "x"), ("folder/", "")]:
        store.put(f"{root}/{hidden}", body)
    table = plimsoll.table("t", "(n INT)").replace("s3://", "s3a://")
    assert plimsoll.run(f"{BATCH} {table} SELECT COUNT(*), SUM(n) FROM t") == ["+I[1101, 604451]"]

    file = io.BytesIO()
    pq.write_table(pa.table({"n": range(2_000_000)}), file, row_group_size=100_000)
    store.put(f"{plimsoll.prefix}/one", file.getvalue())
    table = plimsoll.table("one", "(n BIGINT, `file.path` STRING METADATA)", "parquet")
    query = "SELECT COUNT(*), MAX(`file.path`) FROM one WHERE n >= 150000"
    assert plimsoll.run(BATCH + table + query) == [f"+I[1850000, {plimsoll.url}/one]"]


def test_a_watched_prefix_gives_each_object_once(plimsoll, store):
    script = OFTEN + plimsoll.table("t", "(s STRING)", more=WATCHED) + "TABLE t"
    job = plimsoll.start(script, "--state", f"{plimsoll.url}/state")
    job.hear("no object under")
    store.put(f"{plimsoll.prefix}/t/log", "a")
    job.expect(["+I[a]"])
    store.put(f"{plimsoll.prefix}/t/log.1", "a")
    job.expect(["+I[a]", "+I[a]"])
    job.stop()
    store.put(f"{plimsoll.prefix}/t/early", "b\n")
    store.put(f"{plimsoll.prefix}/t/log", "c\n")
    job = plimsoll.start(script, "--state", f"{plimsoll.url}/state")
    job.expect(["+I[b]", "+I[c]"])
    assert len(job.stop()) == 2
    assert not list(job.out.with_name("tmp").iterdir())


def test_an_object_that_is_replaced_under_its_reader_is_an_error(plimsoll, store):
    store.put(f"{plimsoll.prefix}/t", "old\n" * 200_000)
    slow = Proxy(store.port, delay=0.7)
    script = plimsoll.table("t", "(s STRING)") + "TABLE t"
    job = plimsoll.start(script, AWS_ENDPOINT_URL=f"http://127.0.0.1:{slow.port}")
    # By then it has listed the object, and has not fetched all of it.
    eventually(lambda: slow.requests >= 3)
    store.put(f"{plimsoll.prefix}/t", "new\n" * 200_000)
    assert "+I[new]" not in job.wait(1, "replaced while it was read")


def test_settings_and_their_faults(plimsoll, store):
    store.put(f"{plimsoll.prefix}/t/a", "1")
    query = plimsoll.table("t", "(n INT)") + "TABLE t"
    settings = f"""SET 's3.endpoint' = '{store.endpoint}'; SET 's3.access-key' = '{KEY}';
        SET 's3.secret.key' = '${{env:WORD}}'; SET 's3.path.style.access' = 'true';"""
    wrong = {"AWS_SECRET_ACCESS_KEY": "wrong", "WORD": SECRET}
    assert plimsoll.start(settings + query, **wrong).wait() == ["+I[1]"]
    plimsoll.start(query, **wrong).wait(1, "SignatureDoesNotMatch", "s3.secret-key")
    plimsoll.start(query, AWS_ACCESS_KEY_ID="").wait(1, "keys for s3://test are missing")
    plimsoll.start(query.replace("//test/", "//absent/")).wait(1, "NoSuchBucket")
    plimsoll.start(query.replace("/t'", "/u'")).wait(1, "no object at or under")
    assert SECRET not in str(plimsoll.run(f"SET 's3.secret-key' = '{SECRET}'; SET"))


def test_rejected_rows(plimsoll, store):
    store.put(f"{plimsoll.prefix}/t/a", "1\nx\n")
    query = plimsoll.table("t", "(n INT)") + "TABLE t"
    assert plimsoll.run(query, "--rejects", f"{plimsoll.url}/bad") == ["+I[1]"]
    [line] = lines_in(store, f"{plimsoll.prefix}/bad")
    assert json.loads(line)["origin"] == f"{plimsoll.url}/t/a, line 2"


def numbered_input(plimsoll, store, count):
    """Gives the table, and a function that adds its next object."""
    pieces = iter(range(count))

    def add():
        if (piece := next(pieces, None)) is not None:
            lines = "".join(f"{n}\n" for n in range(piece * 500, (piece + 1) * 500))
            store.put(f"{plimsoll.prefix}/s/{piece:03}", lines)
        return piece is not None

    return plimsoll.table("s", "(n BIGINT)", more=WATCHED), add


# Each row needs the state of one that came long before.
PAIRS = f"""INSERT INTO t SELECT n, {PADDING} FROM (
    SELECT b.n FROM s AS a JOIN s AS b ON a.n = b.n / 2)"""


def check_pairs(store, plimsoll, count):
    found = [int(line.split(",")[0]) for line in lines_in(store, f"{plimsoll.prefix}/t/")]
    assert sorted(found) == list(range(count))
    assert not store.keys(f"{plimsoll.prefix}/t/_") and not store.uploads()


def rows_read(plimsoll, state, count, copies=2):
    """Whether a checkpoint has that many rows. A join has a copy on each of its sides."""
    shown = json.loads("".join(plimsoll.call("state", "show", state, "--format", "json").wait()))
    operators = [operator for job in shown["jobs"] for operator in job["operators"]]
    return any(operator["entries"] >= copies * count for operator in operators)


@pytest.mark.parametrize("processes", [1, 2])
def test_kills_and_a_restart_of_the_store_lose_and_repeat_nothing(plimsoll, store, processes):
    table, add = numbered_input(plimsoll, store, 100)
    script = OFTEN + table + plimsoll.table("t", "(n BIGINT, text STRING)") + PAIRS
    state, rng = f"{plimsoll.url}/state", random.Random(processes)

    def start(workers):
        hosts = ",".join(f"127.0.0.1:{free_port()}" for _ in range(processes))
        flags = ["--state", state, "--workers", str(workers)]
        if processes == 1:
            return [plimsoll.start(script, *flags)]
        own = [["--hosts", hosts, "--process", str(number)] for number in range(processes)]
        return [plimsoll.start(script, *flags, *it) for it in own]

    for kill in range(20):
        jobs = start(1 + kill % 2)
        if kill == 10:
            before = checkpoint(plimsoll, state)
            eventually(lambda: add() is None or checkpoint(plimsoll, state) > before)  # noqa: B023
            with store.outage():
                jobs[0].hear("is unavailable, and is tried again")
        # Some runs are long enough for a file to get whole parts.
        for _ in range(14 if kill % 7 == 3 else rng.randrange(4)):
            add()
            time.sleep(rng.random() / 4)
        assert [job.process.poll() for job in jobs] == [None] * processes, jobs[0].err.read_text()
        for job in rng.sample(jobs, processes):
            job.process.kill()
    jobs = start(2)
    while add():
        pass
    eventually(lambda: rows_read(plimsoll, state, 50_000))
    jobs[0].stop()
    for job in jobs:
        job.wait()
    check_pairs(store, plimsoll, 50_000)
    assert len([key for key in store.keys(state[10:]) if "/state-" in key]) == 2 * processes


def test_throttling_and_lost_answers_are_waited_out(plimsoll, store):
    table, add = numbered_input(plimsoll, store, 30)
    script = OFTEN + table + plimsoll.table("t", "(n BIGINT, text STRING)") + PAIRS
    state, flaky = f"{plimsoll.url}/state", Proxy(store.port, throttled=0.1, unanswered=0.1)
    endpoint = f"http://127.0.0.1:{flaky.port}"
    job = plimsoll.start(script, "--state", state, "--workers", "1", AWS_ENDPOINT_URL=endpoint)
    while add():
        time.sleep(0.2)
    job.hear("is tried again")
    eventually(lambda: rows_read(plimsoll, state, 15_000) or job.process.poll() is not None)
    job.stop()
    check_pairs(store, plimsoll, 15_000)


def test_of_two_jobs_on_one_state_only_the_later_goes_on(plimsoll, store):
    table, add = numbered_input(plimsoll, store, 20)
    script = OFTEN + table + plimsoll.table("t", "(n BIGINT, text STRING)") + PAIRS
    script, state = "SET 'restart-strategy.type' = 'fixed-delay';" + script, f"{plimsoll.url}/state"
    first = plimsoll.start(script, "--state", state)
    eventually(lambda: add() and rows_read(plimsoll, state, 500))
    second = plimsoll.start(script, "--state", state)
    second.hear("resuming from")
    while add():
        time.sleep(0.05)
    first.wait(1, "another job has taken over")
    eventually(lambda: rows_read(plimsoll, state, 10_000))
    second.stop()
    found = [int(line.split(",")[0]) for line in lines_in(store, f"{plimsoll.prefix}/t/")]
    assert sorted(found) == list(range(10_000))


class Copying:
    """A job that copies numbered objects of `width` rows, and makes a kilobyte of each row."""

    def __init__(self, plimsoll, store, width=1):
        self.plimsoll, self.store, self.width = plimsoll, store, width
        self.state, self.sink = f"{plimsoll.url}/state", f"{plimsoll.prefix}/t/"
        self.tables = plimsoll.table("s", "(n BIGINT)", more=WATCHED)
        self.tables += plimsoll.table("t", "(n BIGINT, text STRING)", more=ONE_WRITER)

    def start(self, settings=OFTEN):
        insert = f"INSERT INTO t SELECT n, {PADDING} FROM (SELECT DISTINCT n FROM s)"
        return self.plimsoll.start(settings + self.tables + insert, "--state", self.state)

    def add(self, number):
        rows = range((number - 1) * self.width, number * self.width)
        self.store.put(f"{self.plimsoll.prefix}/s/{number}", "".join(f"{n}\n" for n in rows))

    def save(self, number):
        self.add(number)
        eventually(lambda: rows_read(self.plimsoll, self.state, number * self.width, 1))

    def written(self):
        return sorted(int(line.split(",")[0]) for line in lines_in(self.store, self.sink))


def test_what_a_job_writes_after_it_was_taken_over_does_not_count(plimsoll, store):
    job = Copying(plimsoll, store)
    first = job.start()
    job.save(1)
    first.process.send_signal(signal.SIGSTOP)
    second = job.start("SET 'execution.checkpointing.interval' = '1 h';")
    eventually(job.written)
    second.process.kill()
    # This is what the first would leave if it now read a row and were stopped.
    name = store.keys(job.sink + "part")[0].removeprefix(job.sink)
    store.put(f"{job.sink}_inprogress/{name}+whole", b"\0\0\x080,a\n1,b\n\0")
    third = job.start()
    job.save(2)
    third.stop()
    assert job.written() == [0, 1]
    assert not store.keys(job.sink + "_inprogress")


@pytest.mark.parametrize("width", [1, 3000])
def test_a_savepoint_of_a_job_that_went_on_has_all_its_rows(plimsoll, store, width):
    job, savepoint = Copying(plimsoll, store, width), f"{plimsoll.url}/saved"
    first = job.start()
    job.save(1)
    plimsoll.call("state", "save", job.state, savepoint).wait()
    for number in (2, 3, 4):
        job.save(number)
    first.process.kill()
    job.state += "-2"
    second = job.start(f"{OFTEN} SET 'execution.state-recovery.path' = '{savepoint}';")
    job.save(5)
    second.stop()
    assert job.written() == list(range(5 * width))


def test_a_refused_script_spares_the_running_job_and_a_drop_ends_it(plimsoll, store):
    job = Copying(plimsoll, store)
    running = job.start()
    job.save(1)
    changed = job.tables + "INSERT INTO t SELECT DISTINCT MOD(n, 2), 'x' FROM s"
    plimsoll.start(changed, "--state", job.state).wait(1, "nothing has been changed")
    job.save(2)
    plimsoll.call("state", "drop", job.state, "job-1").wait()
    job.add(3)
    running.wait(1, "taken over")
    assert checkpoint(plimsoll, job.state) == 0


def test_a_job_that_watches_a_folder_can_be_stopped_in_an_outage(plimsoll, store):
    proxy, table = Proxy(store.port), plimsoll.table("s", "(n BIGINT)", more=WATCHED)
    store.put(f"{plimsoll.prefix}/s/1", "1\n")
    job = plimsoll.start(table + "TABLE s", AWS_ENDPOINT_URL=f"http://127.0.0.1:{proxy.port}")
    job.expect(["+I[1]"])
    proxy.throttled = 1
    job.hear("is tried again")
    job.process.terminate()
    job.wait(1, "is unavailable")


def test_savepoints_go_between_the_store_and_a_disk(plimsoll, store, tmp_path):
    table, add = numbered_input(plimsoll, store, 9)
    script, url = OFTEN + table + "SELECT COUNT(DISTINCT n) FROM s", plimsoll.url

    def go_on(state, total, *savepoint):
        add()
        settings = "".join(f"SET 'execution.state-recovery.path' = '{it}';" for it in savepoint)
        job = plimsoll.start(settings + script, "--state", state)
        eventually(lambda: f"[{total}]" in job.out.read_text() or job.process.poll() is not None)
        return job.stop()[0]

    go_on(f"{url}/a", 500)
    plimsoll.call("state", "save", f"{url}/a", tmp_path / "saved").wait()
    assert go_on(f"{url}/b", 1000, tmp_path / "saved") == "-U[500]"
    plimsoll.call("state", "save", f"{url}/b", f"{url}/saved").wait()
    plimsoll.call("state", "save", f"{url}/b", f"{url}/saved").wait(1, "exists already")
    assert go_on(str(tmp_path / "c"), 1500, f"{url}/saved") == "-U[1000]"

    earlier = plimsoll.call("state", "drop", f"{url}/b", "job-1").wait()[-1].split()[7].strip(",")
    assert not store.keys(f"{plimsoll.prefix}/b/job-1")
    plimsoll.call("state", "restore", f"{url}/b", "job-1", earlier).wait()
    assert go_on(f"{url}/b", 2000) == "-U[1000]"

    segment = next(key for key in store.keys(f"{plimsoll.prefix}/b/job-1/segment-"))
    store.client.delete_object(Bucket="test", Key=segment)
    plimsoll.start(script, "--state", f"{url}/b").wait(1, segment, "is missing")


def test_a_keyed_sink_is_undone_from_the_store(plimsoll, store, tmp_path):
    database = sqlite3.connect(tmp_path / "t.db", timeout=60, isolation_level=None)
    database.execute("CREATE TABLE t (k INT PRIMARY KEY, c BIGINT)")
    script = f"""{plimsoll.table("s", "(k INT)", more=WATCHED)}
        SET 'execution.checkpointing.interval' = '1 h';
        CREATE TABLE t (k INT PRIMARY KEY NOT ENFORCED, c BIGINT) WITH ('connector' = 'jdbc',
          'url' = 'jdbc:sqlite:{tmp_path}/t.db', 'table-name' = 't');
        INSERT INTO t SELECT k, COUNT(*) FROM s GROUP BY k HAVING COUNT(*) = 1"""
    state = f"{plimsoll.url}/state"
    store.put(f"{plimsoll.prefix}/s/a", "1\n")
    job = plimsoll.start(script, "--state", state)
    eventually(lambda: checkpoint(plimsoll, state) > 0)
    store.put(f"{plimsoll.prefix}/s/b", "2\n")
    eventually(lambda: len(database.execute("SELECT * FROM t").fetchall()) == 2)
    job.process.kill()
    # The replay has both rows of the key 2 in one epoch, where they cancel.
    store.put(f"{plimsoll.prefix}/s/b", "2\n2\n3\n")
    job = plimsoll.start(script, "--state", state)
    eventually(lambda: database.execute("SELECT k FROM t ORDER BY k").fetchall() == [(1,), (3,)])
    job.stop()
