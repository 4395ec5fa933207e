"""Starts `plimsoll serve` for the tests here. PLIMSOLL names the binary."""

import os
import re
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent.parent
BINARY = os.path.abspath(os.environ.get("PLIMSOLL", ROOT / "target/debug/plimsoll"))
ANNOUNCEMENT = re.compile(r"clients at (https?://\S+)\s+and Postgres clients at \S+:(\d+)")


class Server:
    """It runs in `folder`, and keeps its state in `folder/state`."""

    def __init__(self, folder, log, flags, variables):
        self.folder, self.log, self.binary = folder, log, BINARY
        command = [BINARY, "serve", "--state", "state", *flags]
        for flag in ["--listen", "--postgres"]:
            if flag not in flags:
                command += [flag, "127.0.0.1:0"]
        inherited = {key: value for key, value in os.environ.items() if key != "PLIMSOLL_PASSWORD"}
        self.environment = inherited | {"TZ": "UTC", "RUST_BACKTRACE": "0"} | variables
        with log.open("w") as output:
            self.process = subprocess.Popen(
                command, cwd=folder, env=self.environment, stdout=output, stderr=output
            )

    def await_start(self):
        # The limit turns a hang into a failure, and does not judge speed.
        deadline = time.monotonic() + 90
        while not (found := ANNOUNCEMENT.search(self.log.read_text())):
            assert self.process.poll() is None and time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.01)
        self.http, self.postgres_port = found[1], int(found[2])
        file = self.folder / "state/password"
        made = file.read_text().strip() if file.exists() else None
        self.password = self.environment.get("PLIMSOLL_PASSWORD", made)

    def stop(self):
        self.process.terminate()
        assert self.process.wait(90) == 0, self.log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def serve(tmp_path):
    """Each call starts a server on the test's one state folder."""
    servers = []

    def start(*flags, awaited=True, **variables):
        log = tmp_path / f"server-{len(servers)}.log"
        servers.append(Server(tmp_path, log, [str(flag) for flag in flags], variables))
        if awaited:
            servers[-1].await_start()
        return servers[-1]

    yield start
    for server in servers:
        server.kill()
