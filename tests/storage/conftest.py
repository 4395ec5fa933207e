"""Starts MinIO and Iceberg's REST catalog for the tests here. PLIMSOLL names the binary."""

import os
import random
import socket
import subprocess
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import boto3
import pytest

HERE = Path(__file__).resolve().parent
BINARY = os.path.abspath(os.environ.get("PLIMSOLL", HERE.parent.parent / "target/debug/plimsoll"))
KEY, SECRET = "admin", "admin-secret"

# No client may look for a login or a region anywhere else.
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_REGION="us-east-1", NO_PROXY="127.0.0.1")


def free_port():
    """It is below those that the system gives to clients, so it stays free through a restart."""
    while True:
        with socket.socket() as probe:
            port = random.randrange(20000, 32000)
            if probe.connect_ex(("127.0.0.1", port)):
                return port


def eventually(holds):
    """The limit turns a hang into a failure, and does not judge speed."""
    deadline = time.monotonic() + 90
    while not holds():
        assert time.monotonic() < deadline, "it never came to hold"
        time.sleep(0.05)


class Store:
    def __init__(self):
        self.port = free_port()
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.client = boto3.client(
            "s3", endpoint_url=self.endpoint, aws_access_key_id=KEY, aws_secret_access_key=SECRET
        )

    def call(self, command):
        subprocess.run([HERE / "s3.sh", command, str(self.port)], check=True)

    @contextmanager
    def outage(self):
        """The store comes back even if the test fails, since the later tests need it."""
        self.call("stop")
        try:
            yield
        finally:
            self.call("start")

    def put(self, key, body):
        self.client.put_object(Bucket="test", Key=key, Body=body)

    def get(self, key):
        return self.client.get_object(Bucket="test", Key=key)["Body"].read()

    def keys(self, prefix):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket="test", Prefix=prefix)
        return [item["Key"] for page in pages for item in page.get("Contents", [])]

    def uploads(self):
        """Those of all keys. MinIO's listing forgets them at a restart, so this asks its disk."""
        folder = Path(f"/tmp/plimsoll-minio-{self.port}/data/.minio.sys/multipart")
        return list(folder.glob("*/*/xl.meta"))


@pytest.fixture(scope="session")
def store():
    store = Store()
    store.call("start")
    yield store
    store.call("erase")


@pytest.fixture(scope="session")
def catalog_uri(store):
    port = str(free_port())
    script = HERE / "catalog.sh"
    subprocess.run([script, "start", port, "s3://test/warehouse", str(store.port)], check=True)
    yield f"http://127.0.0.1:{port}"
    subprocess.run([script, "erase", port], check=True)


class Job:
    def __init__(self, command, folder, environment):
        self.out, self.err = folder / "out", folder / "err"
        with self.out.open("w") as out, self.err.open("w") as err:
            self.process = subprocess.Popen(
                command, cwd=folder, env=environment, stdout=out, stderr=err
            )

    def hear(self, part):
        eventually(lambda: part in self.err.read_text() or self.process.poll() is not None)
        assert part in self.err.read_text()

    def expect(self, lines):
        def printed():
            return sorted(self.out.read_text().splitlines())

        eventually(lambda: len(printed()) >= len(lines) or self.process.poll() is not None)
        assert printed() == sorted(lines), self.err.read_text()

    def wait(self, status=0, *parts):
        assert self.process.wait(180) == status, self.err.read_text()
        for part in parts:
            assert part in self.err.read_text()
        assert SECRET not in self.err.read_text()
        return self.out.read_text().splitlines()

    def stop(self):
        self.process.terminate()
        return self.wait()


class Plimsoll:
    """Starts the binary, each time on an empty disk. `prefix` is a test's own in the bucket."""

    def __init__(self, store, folder):
        self.folder, self.jobs = folder, []
        self.prefix = uuid.uuid4().hex
        self.url = f"s3://test/{self.prefix}"
        self.variables = {
            "AWS_ENDPOINT_URL": store.endpoint,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "TZ": "UTC",
            "RUST_BACKTRACE": "0",
        }

    def call(self, *arguments, **variables):
        folder = self.folder / str(len(self.jobs))
        (folder / "tmp").mkdir(parents=True)
        environment = os.environ | self.variables | {"TMPDIR": str(folder / "tmp")} | variables
        self.jobs.append(Job([BINARY, *arguments], folder, environment))
        return self.jobs[-1]

    def start(self, sql, *flags, **variables):
        return self.call("run", *flags, "-e", sql, **variables)

    def run(self, sql, *flags):
        return sorted(self.start(sql, *flags).wait())

    def table(self, name, columns, form="csv", more=""):
        return f"""CREATE TABLE {name} {columns} WITH ('connector' = 'filesystem',
            'path' = '{self.url}/{name}', 'format' = '{form}' {more});"""


@pytest.fixture
def plimsoll(store, tmp_path):
    plimsoll = Plimsoll(store, tmp_path)
    yield plimsoll
    for job in plimsoll.jobs:
        job.process.kill()
        job.process.wait()


def numbers(name, count, rate=10_000_000):
    return f"""CREATE TEMPORARY TABLE {name} (n BIGINT) WITH ('connector' = 'datagen',
        'fields.n.kind' = 'sequence', 'fields.n.start' = '0', 'fields.n.end' = '{count - 1}',
        'rows-per-second' = '{rate}');"""
