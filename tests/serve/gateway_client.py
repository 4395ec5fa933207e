"""A small client of the gateway's REST API, which hides nothing that the server answers."""

import http.client
import json
import ssl
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

# It turns a hang into a failure, and does not judge speed.
PATIENCE = 60


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self) -> Any:
        return json.loads(self.text)

    def ok(self) -> Any:
        assert self.status == 200, self.text
        return self.json


@dataclass
class Gateway:
    url: str
    password: str | None
    tls: ssl.SSLContext | None = None

    def call(
        self, method: str, path: str, body: Any = None, headers: dict[str, str] | None = None
    ) -> Answer:
        address = urlsplit(self.url).netloc
        connection = http.client.HTTPConnection(address, timeout=PATIENCE)
        if self.tls:
            connection = http.client.HTTPSConnection(address, timeout=PATIENCE, context=self.tls)
        login = {"Authorization": f"Bearer {self.password}"} if self.password else {}
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        try:
            connection.request(method, path, body, login | (headers or {}))
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read().decode())
        finally:
            connection.close()

    def get(self, path: str) -> Any:
        return self.call("GET", path).ok()

    def session(self, properties: dict[str, str] | None = None, prefix: str = "/v4") -> "Session":
        opened = self.call("POST", f"{prefix}/sessions", {"properties": properties}).ok()
        return Session(self, f"{prefix}/sessions/{opened['sessionHandle']}", opened["remarks"])


@dataclass
class Session:
    gateway: Gateway
    path: str
    remarks: list[Any]

    def submit(self, statement: str, **members: Any) -> str:
        """Gives the path of the operation."""
        body = {"statement": statement, **members}
        handle = self.gateway.call("POST", f"{self.path}/statements", body).ok()["operationHandle"]
        return f"{self.path}/operations/{handle}"

    def answers(self, operation: str, query: str = "") -> Iterator[Answer]:
        """All but those that say NOT_READY, up to the end or an error."""
        uri, deadline = f"{operation}/result/0?remarks=true{query}", time.monotonic() + PATIENCE
        while uri:
            assert time.monotonic() < deadline
            answer = self.gateway.call("GET", uri)
            uri = answer.json.get("nextResultUri")
            if answer.json.get("resultType") != "NOT_READY":
                yield answer

    def first_page(self, statement: str, **members: Any) -> Any:
        return next(self.answers(self.submit(statement, **members))).ok()

    def changes(self, operation: str, query: str = "") -> Iterator[Any]:
        for answer in self.answers(operation, query):
            yield from answer.ok()["results"]["data"]

    def rows(self, statement: str, query: str = "", **members: Any) -> list[Any]:
        return [row["fields"] for row in self.changes(self.submit(statement, **members), query)]

    def error(self, statement: str, **members: Any) -> Any:
        *_, last = self.answers(self.submit(statement, **members))
        assert last.status == 500, last.text
        return last.json["plimsoll"]


def until(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)
