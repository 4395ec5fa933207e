"""The Postgres protocol of `plimsoll serve`, through real clients and bare sockets.

With PLIMSOLL_REWRITE=1, the expected output in postgres/ is written anew.
"""

import os
import socket
import struct
import subprocess
import threading
import time
import uuid
from datetime import date, datetime, timedelta, timezone
from datetime import time as time_of_day
from decimal import Decimal
from pathlib import Path

import psycopg
import pytest
from psycopg import errors

FILES = Path(__file__).parent / "postgres"
PGJDBC_VERSION = "42.7.15"
ENDLESS = "CREATE TABLE endless (n BIGINT, s STRING) WITH ('connector' = 'datagen', {})"
KEYED = "CREATE TABLE t (id INT, name STRING, PRIMARY KEY (id) NOT ENFORCED)"


@pytest.fixture(scope="session")
def programs():
    """The folder of psql and pgbench, which tests/databases/server.sh shares."""
    prefix = Path("/tmp/plimsoll-postgres-programs")
    if not (prefix / "bin").is_dir():
        install = ["micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge", "postgresql=18"]
        subprocess.run(install, check=True, umask=0o022)
    return prefix / "bin"


@pytest.fixture(scope="session")
def pgjdbc():
    jar = Path.home() / ".cache" / "plimsoll" / f"postgresql-{PGJDBC_VERSION}.jar"
    if not jar.exists():
        artifact = f"-Dartifact=org.postgresql:postgresql:{PGJDBC_VERSION}"
        fetch = ["mvn", "-q", "-B", "dependency:copy", artifact, f"-DoutputDirectory={jar.parent}"]
        subprocess.run(fetch, check=True)
    return jar


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def db(server):
    with connect(server) as connection:
        yield connection


def connect(server, autocommit=True, **options):
    defaults = {"user": "ann", "dbname": "any", "password": server.password}
    address = {"host": "127.0.0.1", "port": server.postgres_port}
    return psycopg.connect(autocommit=autocommit, **address, **{**defaults, **options})


def run_client(server, *command):
    """What the program prints, with its errors in their place."""
    address = {"PGHOST": "127.0.0.1", "PGPORT": str(server.postgres_port), "PGUSER": "ann"}
    env = {**os.environ, **address, "PGPASSWORD": server.password, "LC_ALL": "C.UTF-8"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(command, env=env, cwd=FILES, text=True, timeout=120, **pipes)
    assert done.returncode == 0, done.stdout
    return done.stdout


def assert_recorded(name, output):
    output = "".join(f"{line.rstrip()}\n" for line in output.splitlines())
    if os.environ.get("PLIMSOLL_REWRITE"):
        (FILES / name).write_text(output)
    assert output == (FILES / name).read_text()


def eventually(condition):
    deadline = time.monotonic() + 30
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def connect_if_admitted(server):
    try:
        return connect(server)
    except psycopg.OperationalError:
        return None


def message(kind, body=b""):
    return kind + struct.pack("!I", len(body) + 4) + body


def query(sql):
    return message(b"Q", sql.encode() + b"\0")


STARTUP = message(b"", b"\0\3\0\0user\0ann\0\0")
SYNC = message(b"S")


class Bare:
    """A socket to the server, for what no driver would send."""

    def __init__(self, server, first=STARTUP):
        self.socket = socket.create_connection(("127.0.0.1", server.postgres_port), timeout=30)
        self.reader = self.socket.makefile("rb")
        self.socket.sendall(first)

    def ask(self, request=b"", until=b"Z"):
        """The body of the last message of each kind, up to one of the kind `until` or the end."""
        self.socket.sendall(request)
        answers = {}
        while until not in answers and (kind := self.reader.read(1)):
            (length,) = struct.unpack("!I", self.reader.read(4))
            answers[kind] = self.reader.read(length - 4)
        return answers

    def error(self, request=b""):
        return self.ask(request, until=b"E")[b"E"].decode()

    def close(self):
        self.reader.close()
        self.socket.close()


def logged_in(server):
    """For a server under --no-password."""
    client = Bare(server)
    assert b"Z" in client.ask()
    return client


def test_psql(server, programs):
    output = run_client(server, programs / "psql", "-X", "--echo-all", "-f", "psql.sql")
    assert_recorded("psql.out", output)


def test_pgjdbc(server, pgjdbc):
    url = f"jdbc:postgresql://127.0.0.1:{server.postgres_port}/any"
    java = ["java", "-Duser.timezone=GMT+05:30", "-XX:TieredStopAtLevel=1", "-cp", pgjdbc]
    assert_recorded("pgjdbc.out", run_client(server, *java, "Pgjdbc.java", url, server.password))


def test_pgbench_in_each_mode(server, db, programs, tmp_path):
    db.execute(KEYED)
    db.execute("INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    script = tmp_path / "lookup.sql"
    # \gset fails unless there is exactly one row.
    script.write_text("\\set id random(1, 2)\nSELECT name FROM t WHERE id = :id \\gset\n")
    for mode in ["simple", "extended", "prepared"]:
        flags = ["-n", "-M", mode, "-c", "2", "-t", "20", "-f", script]
        assert "processed: 40/40" in run_client(server, programs / "pgbench", *flags)


PARAMETERS = [
    ("BOOLEAN", True),
    ("TINYINT", -8),
    ("INT", 70_000),
    ("BIGINT", -(2**63)),
    ("FLOAT", 0.25),
    ("DOUBLE", 1e-300),
    ("DOUBLE", float("-inf")),
    ("DECIMAL(38, 0)", Decimal("9" * 38)),
    ("DECIMAL(38, 37)", Decimal("-9." + "9" * 37)),
    ("DECIMAL(12, 6)", Decimal("0.000012")),
    ("DECIMAL(12, 2)", Decimal("1E+8")),
    ("DECIMAL(3, 1)", Decimal("0.0")),
    ("STRING", "é'); DROP TABLE t; --"),
    ("STRING", "10:00-11"),
    ("STRING", "\\x41"),
    ("STRING", None),
    ("BYTES", b"\0\xff\\"),
    ("DATE", date(1969, 12, 31)),
    ("TIME(3)", time_of_day(23, 59, 58, 125_000)),
    ("TIMESTAMP(6)", datetime(1950, 1, 2, 3, 4, 5, 678_901)),
    ("TIMESTAMP(6)", datetime.max),
    ("TIMESTAMP_LTZ(3)", datetime(2024, 10, 27, 2, 30, tzinfo=timezone(timedelta(hours=1)))),
]

RESULTS = [
    ("INTERVAL '-1 02:03:04.5' DAY TO SECOND", -timedelta(days=1, seconds=7384.5)),
    ("INTERVAL '1-2' YEAR TO MONTH", timedelta(days=365 + 60)),
    ("""ARRAY['a,b', 'NULL', '', '"\\', NULL]""", ["a,b", "NULL", "", '"\\', None]),
    ("ARRAY[TIMESTAMP '2024-01-01 10:00:00']", [datetime(2024, 1, 1, 10)]),
    ("ARRAY[ARRAY[1], ARRAY[2, 3]]", [[1], [2, 3]]),
    ("MAP[1, DATE '2024-01-01']", {"1": "2024-01-01"}),
    ("CAST(ROW(1.5, 'a\"') AS ROW<x DOUBLE, y STRING>)", {"x": 1.5, "y": 'a"'}),
]


@pytest.mark.parametrize("binary", [False, True])
def test_values(db, binary):
    db.execute("SET TimeZone = 'Europe/Berlin'")
    placeholder = "%b" if binary else "%t"
    for ty, value in PARAMETERS:
        (result,) = db.execute(
            f"SELECT CAST({placeholder} AS {ty})", [value], binary=binary
        ).fetchone()
        # Python calls a time in the repeated hour unequal to any in another zone.
        assert (result.astimezone(timezone.utc) if "LTZ" in ty else result) == value, ty
    for sql, value in RESULTS:
        assert db.execute(f"SELECT {sql}", binary=binary).fetchone() == (value,), sql
    key = uuid.uuid4()
    assert db.execute(f"SELECT {placeholder}", [key]).fetchone() == (str(key),)
    with pytest.raises(errors.FeatureNotSupported, match="parameter \\$1"):
        db.execute(f"SELECT {placeholder}", [[1, 2]])


def test_psycopg_in_its_default_mode(server):
    with connect(server, autocommit=False) as db:
        db.execute(KEYED)
        db.cursor().executemany("INSERT INTO t VALUES (%s, %s)", [(n, f"n{n}") for n in range(10)])
        db.commit()
        for n in range(10):
            assert db.execute("SELECT name FROM t WHERE id = %s", [n]).fetchall() == [(f"n{n}",)]
        with db.cursor("ids") as cursor:
            cursor.itersize = 3
            cursor.execute("SELECT id FROM t WHERE id >= %s ORDER BY id", [2])
            assert [n for (n,) in cursor] == list(range(2, 10))
        db.rollback()

        assert db.execute("DELETE FROM t WHERE id < %s", [4]).rowcount == 4
        with pytest.raises(errors.FeatureNotSupported, match="ROLLBACK has undone nothing"):
            db.rollback()
        db.read_only = True
        assert db.execute("SELECT COUNT(*) FROM t").fetchone() == (6,)
        with pytest.raises(errors.ReadOnlySqlTransaction):
            db.execute("DELETE FROM t")
        with pytest.raises(errors.FeatureNotSupported, match="no isolation"):
            db.execute("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")


def test_errors_have_a_code_a_place_and_a_hint(db):
    db.execute(KEYED)
    sql = "SELECT 'é'; SELECT \"id\", nam FROM t"
    with pytest.raises(errors.UndefinedColumn) as raised:
        db.execute(sql)
    assert int(raised.value.diag.statement_position) == sql.index("nam") + 1
    assert "`name`" in raised.value.diag.message_hint
    for error, sql in [
        (errors.SyntaxError, "SELECT 'open"),
        (errors.UndefinedTable, "SELECT * FROM nowhere"),
        (errors.DivisionByZero, "SELECT 1 / n FROM (VALUES (0), (1)) AS v (n)"),
        (errors.DataError, "SELECT CAST(s AS INT) FROM (VALUES ('x')) AS v (s)"),
    ]:
        with pytest.raises(error):
            db.execute(sql)


def test_a_prepared_statement_keeps_its_types(db):
    db.execute("CREATE VIEW v AS SELECT 1 AS x")
    db.pgconn.prepare(b"s", b"SELECT x FROM v WHERE x = $1")
    described = db.pgconn.describe_prepared(b"s")
    assert (described.param_type(0), described.ftype(0)) == (23, 23)
    assert db.pgconn.exec_prepared(b"s", [b"\0\0\0\1"], [1]).get_value(0, 0) == b"1"
    db.execute("ALTER VIEW v AS SELECT CAST(1 AS BIGINT) AS x")
    assert b"must not change result type" in db.pgconn.exec_prepared(b"s", [b"1"]).error_message


def test_the_database_is_used_if_it_exists(server, db):
    db.execute("CREATE DATABASE `my shop`")
    assert db.execute("SELECT current_schema()").fetchone() == ("default_database",)
    with connect(server, dbname="my shop", options="-c TimeZone=Asia/Tokyo") as other:
        asked = "SELECT current_schema(), current_setting('TimeZone'), version()"
        schema, zone, version = other.execute(asked).fetchone()
        assert (schema, zone) == ("my shop", "Asia/Tokyo") and "plimsoll" in version


def test_inserts_that_run_as_jobs(db):
    notices = []
    db.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    db.execute("CREATE TABLE sink (n BIGINT); INSERT INTO sink VALUES (1), (2)")
    db.execute(ENDLESS.format("'rows-per-second' = '1'"))
    assert db.execute("INSERT INTO sink SELECT n + 2 FROM sink").statusmessage == "INSERT 0 2"
    assert db.execute("SELECT SUM(n) FROM sink").fetchone() == (10,)
    db.execute("CREATE TABLE nowhere (n INT) WITH ('connector' = 'blackhole')")
    assert db.execute("INSERT INTO nowhere VALUES 1, 2, 3").statusmessage == "INSERT 0 3"
    db.execute(
        "EXECUTE STATEMENT SET BEGIN INSERT INTO sink VALUES (1); INSERT INTO sink VALUES (2); END"
    )
    db.execute("INSERT INTO sink SELECT n FROM endless")
    (job,) = [row[0] for row in db.execute("SHOW JOBS") if "RUNNING" in row]
    assert job in notices[-1]
    db.execute(f"STOP JOB '{job}'")
    for explain in ["EXPLAIN", "EXPLAIN ANALYZE"]:
        assert db.execute(f"{explain} SELECT %s + 1", [1]).fetchall()


def test_subscribe(server, db):
    db.execute(KEYED)
    db.execute("INSERT INTO t VALUES (1, 'a')")
    subscribe = "SUBSCRIBE SELECT * FROM t"
    with connect(server, autocommit=False) as reader, reader.cursor("changes") as cursor:
        cursor.execute(subscribe)
        assert [column.name for column in cursor.description] == ["op", "id", "name"]
        assert cursor.fetchmany(100) == [("+I", 1, "a")]
        db.execute("UPDATE t SET name = 'b' WHERE id = 1")
        assert [cursor.fetchone(), cursor.fetchone()] == [("-U", 1, "a"), ("+U", 1, "b")]
        db.execute("DELETE FROM t")
        assert cursor.fetchall() == [("-D", 1, "b")]

    db.execute("INSERT INTO t VALUES (2, %s)", ["tab\t"])
    with connect(server) as reader:
        changes = reader.cursor().stream(subscribe)
        assert next(changes) == ("+I", 2, "tab\t")
        changes.close()
        with pytest.raises(errors.QueryCanceled):
            with reader.cursor().copy(f"COPY ({subscribe}) TO STDOUT") as copy:
                assert bytes(copy.read()) == b"+I\t2\ttab\\t\n"
                reader.cancel()
                copy.read()
        assert reader.execute("SELECT 1").fetchone() == (1,)


def test_cancel(db):
    db.execute(KEYED)
    db.execute(ENDLESS.format("'rows-per-second' = '10', 'number-of-rows' = '1000000'"))
    db.execute("CREATE TABLE sink (n BIGINT) WITH ('connector' = 'blackhole')")
    db.execute("DECLARE silent CURSOR FOR SUBSCRIBE SELECT * FROM t")
    for sql in [
        "SELECT COUNT(*) FROM endless",
        "FETCH silent",
        "INSERT INTO sink SELECT n FROM endless",
    ]:
        has_ended = threading.Event()

        # A request that comes before its statement has no effect, so it is repeated.
        def cancel(has_ended=has_ended):
            while not has_ended.wait(0.2):
                db.cancel_safe()

        thread = threading.Thread(target=cancel)
        thread.start()
        try:
            with pytest.raises(errors.QueryCanceled):
                db.execute(sql)
        finally:
            has_ended.set()
            thread.join()
    eventually(lambda: all("RUNNING" not in row for row in db.execute("SHOW JOBS")))


def test_a_wrong_key_cancels_nothing(serve):
    server = serve("--no-password")
    reader = Bare(server)
    key = reader.ask()[b"K"]
    reader.ask(query(f"{KEYED}; SUBSCRIBE SELECT * FROM t"), until=b"T")
    cancel = struct.pack("!I", 80877102)
    Bare(server, message(b"", cancel + key[:7] + bytes([key[7] ^ 1]))).ask()
    logged_in(server).ask(query("INSERT INTO t VALUES (1, 'a')"))
    assert b"E" not in reader.ask(until=b"D")
    Bare(server, message(b"", cancel + key)).ask()
    assert "57014" in reader.error()


def test_the_password_is_required(server):
    with pytest.raises(psycopg.OperationalError, match="no password supplied"):
        connect(server, password="")
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        connect(server, password=server.password + "x")
    assert "requires a password" in Bare(server).error(query("SELECT 1"))
    assert "SCRAM" in Bare(server).error(message(b"p", b"SCRAM-SHA-256\0\0\0\0\1n"))
    connect(server, require_auth="scram-sha-256", max_protocol_version="latest").close()


def test_tls(serve, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test"
    make += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True)
    server = serve("--tls-certificate", str(certificate), "--tls-key", str(key))
    with connect(server, sslmode="verify-full", sslrootcert=str(certificate)) as db:
        db.execute(KEYED)
        db.execute("INSERT INTO t VALUES (1, %s)", ["x" * 100_000])
        changes = db.cursor().stream("SUBSCRIBE SELECT * FROM t")
        assert next(changes) == ("+I", 1, "x" * 100_000)
        changes.close()
    with pytest.raises(psycopg.OperationalError, match="requires TLS"):
        connect(server, sslmode="disable")
    request_for_tls = message(b"", struct.pack("!I", 80877103))
    assert "unencrypted data" in Bare(server, request_for_tls + STARTUP).error()


def test_a_client_that_leaves_or_does_not_read_frees_its_seat(serve):
    server = serve("--no-password", "--max-sessions", "1")
    client = logged_in(server)
    assert "53300" in Bare(server).error()
    client.ask(query(f"{KEYED}; SUBSCRIBE SELECT * FROM t"), until=b"T")
    client.close()

    with eventually(lambda: connect_if_admitted(server)) as db:
        db.execute(ENDLESS.format("'rows-per-second' = '1000000', 'fields.s.length' = '1000'"))
        db.execute("SET tcp_user_timeout = 100")
        db.pgconn.send_query(b"SUBSCRIBE SELECT * FROM endless")
        eventually(lambda: connect_if_admitted(server)).close()
        db.close()


def test_limits_before_the_password(server):
    assert "limit of 10000" in Bare(server, struct.pack("!I", 10_001)).error()
    assert "limit of 10000" in Bare(server).error(b"p" + struct.pack("!I", 10_001))
    with connect(server) as db:
        waiting = []
        while len(waiting) < 64:
            client = Bare(server)
            # A client that has just been refused may still hold its place for a moment.
            if b"R" in client.ask(until=b"R"):
                waiting.append(client)
        assert "53300" in Bare(server, b"").error()
        for client in waiting:
            assert "a login may take 10 seconds" in client.error()
        eventually(lambda: connect_if_admitted(server)).close()
        assert db.execute("SELECT 1").fetchone() == (1,)


def test_limits_of_a_session(serve):
    server = serve("--no-password")
    with pytest.raises(psycopg.OperationalError, match="limit of 8388608"):
        connect(server).execute("SELECT %s", ["x" * (8 << 20)])

    def parse(name, sql=""):
        return message(b"P", f"{name}\0{sql}\0\0\0".encode())

    def bind(name):
        return message(b"B", f"{name}\0s0\0\0\0\0\0\0\0".encode())

    client = logged_in(server)
    assert b"E" not in client.ask(b"".join(parse(f"s{n}") for n in range(1000)) + SYNC)
    assert b"1000 prepared" in client.ask(parse("more") + SYNC)[b"E"]
    client.ask(query("BEGIN"))
    assert b"E" not in client.ask(b"".join(bind(f"p{n}") for n in range(32)) + SYNC)
    assert b"32 cursors" in client.ask(bind("more") + SYNC)[b"E"]
    assert b"32 cursors" in client.ask(query("DECLARE more CURSOR FOR SELECT 1"))[b"E"]
    assert b"E" not in client.ask(query("COMMIT; DEALLOCATE ALL; DECLARE more CURSOR FOR SELECT 1"))
    comment = "--" + "x" * (5 << 20)
    assert b"E" not in client.ask(parse("long", comment) + SYNC)
    assert b"8 MB in all" in client.ask(parse("longer", comment) + SYNC)[b"E"]


def test_malformed_messages_give_errors(serve):
    server = serve("--no-password")
    for first in [b"\0\0\0\0", message(b""), message(b"", b"\0\2\0\0\0"), b"GET / HTTP/1.1\r\n"]:
        assert "FATAL" in Bare(server, first).error()
    for request in [
        b"Q\0\0\0\3",
        message(b"?"),
        message(b"Q", b"SELECT 1"),
        message(b"Q", b"SELECT '\xff'\0"),
        message(b"P", b"\0\0\xff\xff"),
        message(b"B", b"\0\0\0\0\0\1\x7f\0\0\0"),
        message(b"D", b"X\0"),
        message(b"E"),
    ]:
        assert "FATAL" in logged_in(server).error(request)

    client = logged_in(server)
    for oid in [16, 20, 25, 701, 1082, 1114, 1700, 2950]:
        parse = message(b"P", b"\0SELECT $1\0\0\1" + struct.pack("!I", oid))
        for value in [b"\xff" * 3, b"\x80" + b"\x7f" * 3, b"\0\1\x7f\xff\0\0\0\0\xff\xff"]:
            bind = message(
                b"B", b"\0\0\0\1\0\1\0\1" + struct.pack("!I", len(value)) + value + b"\0\0"
            )
            answers = client.ask(parse + bind + message(b"E", b"\0" * 5) + SYNC)
            assert b"22023" in answers[b"E"] and b"Z" in answers
    for sql in [
        "COPY (",
        "COPY () TO STDOUT",
        "DECLARE",
        "FETCH",
        'CLOSE "',
        "/*",
        "SET TimeZone +",
    ]:
        assert client.ask(query(sql)).keys() == {b"E", b"Z"}, sql
