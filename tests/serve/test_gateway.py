"""The HTTP side of `plimsoll serve`: Flink's clients, the REST API, its guards, and the shell."""

import os
import pty
import select
import signal
import socket
import ssl
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from gateway_client import PATIENCE, Gateway, until

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BINARY = os.environ.get("PLIMSOLL", ROOT / "target" / "debug" / "plimsoll")
BATCH = {"execution.runtime-mode": "batch"}
SCORES = [
    "CREATE TABLE scores (name STRING, score INT)",
    "INSERT INTO scores VALUES ('alice', 10), ('bob', 20), ('alice', 5)",
]
TICKS = [
    "CREATE TABLE ticks (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '20')",
    "CREATE TABLE nowhere (n INT) WITH ('connector' = 'blackhole')",
]


@pytest.fixture
def gateway(serve):
    return connect(serve())


def connect(server, tls=None):
    return Gateway(server.http, server.password, tls)


def prepared(gateway, statements, properties=None):
    session = gateway.session(properties)
    for statement in statements:
        session.rows(statement)
    return session


def dial(gateway):
    url = urlsplit(gateway.url)
    return socket.create_connection((url.hostname, url.port), timeout=PATIENCE)


def job_statuses(gateway):
    return [job["status"] for job in gateway.get("/jobs")["jobs"]]


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """One for 127.0.0.1 that is its own authority. Its key is beside it."""
    folder = tmp_path_factory.mktemp("tls")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=test -keyout key.pem"
    command += " -out certificate.pem -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / "certificate.pem"


@pytest.fixture
def secure_gateway(serve, certificate):
    key = certificate.with_name("key.pem")
    server = serve("--tls-certificate", str(certificate), "--tls-key", str(key))
    return connect(server, ssl.create_default_context(cafile=certificate))


# Flink's clients


@pytest.fixture(scope="session")
def jars():
    folder = ROOT / "target" / "flink-clients"
    if not (folder / "complete").exists():
        maven = ["mvn", "--quiet", "--batch-mode", "--file", HERE / "flink" / "pom.xml"]
        copy = ["dependency:copy-dependencies", f"-DoutputDirectory={folder}"]
        subprocess.run([*maven, *copy], check=True)
        (folder / "complete").touch()
    return folder


@pytest.fixture
def java(jars, tmp_path):
    # A Flink's configuration has much that means nothing to a session, or is the operator's.
    (tmp_path / "config.yaml").write_text(
        "jobmanager.memory.process.size: 1600m\nexecution.checkpointing.dir: /nowhere\nown.key: 1\n"
    )

    def run(password, *arguments):
        env = os.environ | {"FLINK_CONF_DIR": str(tmp_path)}
        if password:
            env["FLINK_REST_CLIENT_HEADERS"] = f"Authorization:Bearer {password}"
        tuning = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", f"-Duser.home={tmp_path}"]
        command = ["java", *tuning, "-cp", f"{jars}/*", *arguments]
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=3 * PATIENCE)

    return run


def jdbc_arguments(gateway):
    return [HERE / "flink" / "JdbcScript.java", gateway.url.replace("http:", "jdbc:flink:")]


def sql_client_arguments(gateway, folder, script):
    (folder / "script.sql").write_text(script)
    main = "org.apache.flink.table.client.SqlClient"
    return [main, "gateway", "--endpoint", gateway.url, "-f", folder / "script.sql"]


def test_flinks_jdbc_driver(gateway, java):
    ended = java(gateway.password, *jdbc_arguments(gateway))
    assert ended.returncode == 0, ended.stderr
    assert ended.stdout.splitlines() == [
        "default_catalog.default_database",
        "[default_catalog]",
        "[scores]",
        "bob",
        "[alice, 15]",
        "[bob, 20]",
        "[true, 1.1, NaN, -0.50, 12345678901234567890.12345, 01ff, null, {a=1}]",
        "[1969-12-31, 01:02:03, 2020-01-02 03:04:00.12, 1970-01-01 01:00:01.0]",
        "true",
    ]


SQL_CLIENT_SCRIPT = """
SET 'sql-client.execution.result-mode' = 'tableau';
SET 'table.dml-sync' = 'true';
CREATE TABLE scores (name STRING, score INT);
CREATE TABLE copies (name STRING, score INT);
INSERT INTO scores VALUES ('alice', 10), ('bob', 20), ('alice', 5);
SHOW TABLES;
SELECT k, COUNT(*) AS n FROM (VALUES 'x') AS t (k) GROUP BY k;
SET 'execution.runtime-mode' = 'batch';
EXECUTE STATEMENT SET BEGIN
  INSERT INTO copies SELECT * FROM scores WHERE score = 10;
  INSERT INTO copies SELECT * FROM scores WHERE score = 5;
END;
BEGIN STATEMENT SET;
INSERT INTO copies SELECT * FROM scores WHERE score = 20;
END;
SELECT name, SUM(score) AS total FROM copies GROUP BY name ORDER BY name;
EXPLAIN SELECT name FROM scores;
SELECT scor FROM scores;
"""


def test_flinks_sql_client(gateway, java, tmp_path):
    (tmp_path / "init.sql").write_text("CREATE TEMPORARY VIEW own AS SELECT 1;")
    arguments = sql_client_arguments(gateway, tmp_path, SQL_CLIENT_SCRIPT)
    ended = java(gateway.password, *arguments, "-i", tmp_path / "init.sql")
    shown = " ".join(ended.stdout.split())
    expected = ["| copies | | own | | scores |", "| +I | x | 1 |", "Complete execution"]
    expected += ["| alice | 15 | | bob | 20 |", "| result |", "did you mean `score`?"]
    for text in expected:
        assert text in shown, ended.stdout + ended.stderr
    assert shown.count("[ERROR]") == 1


def test_flinks_clients_are_refused_without_the_password(gateway, java, tmp_path):
    for arguments in (jdbc_arguments(gateway), sql_client_arguments(gateway, tmp_path, SCORES[0])):
        ended = java(None, *arguments)
        assert ended.returncode != 0 and "password is missing or wrong" in ended.stderr
    assert gateway.get("/catalog") == {"tables": []}


# The API


@pytest.mark.parametrize("prefix", ["", "/v1", "/v4"])
def test_the_life_of_a_session(gateway, prefix):
    assert gateway.get(f"{prefix}/api_versions") == {"versions": ["V1", "V2", "V3", "V4"]}
    assert gateway.get(f"{prefix}/info")["productName"] == "plimsoll"
    session = gateway.session(BATCH | {"no.such.key": "1"}, prefix)
    assert ["no.such.key" in remark["text"] for remark in session.remarks] == [True]
    assert gateway.get(session.path)["properties"] == BATCH
    configure = f"{session.path}/configure-session"
    gateway.call("POST", configure, {"statement": SCORES[0]}).ok()
    assert gateway.call("POST", configure, {"statement": SCORES[1]}).status == 500
    question = {"statement": "SELECT '😀', sco FROM t", "position": 16}
    hints = gateway.call("GET", f"{session.path}/complete-statement", question).ok()
    assert hints == {"candidates": ["score", "scores"]}
    gateway.call("POST", f"{session.path}/heartbeat").ok()
    assert gateway.call("DELETE", session.path).ok() == {"status": "CLOSED"}
    assert gateway.call("POST", f"{session.path}/heartbeat").status == 404


def test_results_have_flinks_shapes(gateway):
    session = prepared(gateway, TICKS)

    def shape(statement):
        page = session.first_page(statement)
        return page["resultKind"], page["isQueryResult"], page["results"]["columns"][0]["name"]

    assert shape(SCORES[0]) == ("SUCCESS", False, "result")
    assert shape("SHOW TABLES") == ("SUCCESS_WITH_CONTENT", False, "table name")
    assert shape("SET") == ("SUCCESS_WITH_CONTENT", False, "key")
    assert shape("EXPLAIN SELECT 1") == ("SUCCESS_WITH_CONTENT", False, "result")
    assert shape("EXPLAIN ANALYZE SELECT 1") == ("SUCCESS_WITH_CONTENT", False, "result")
    assert shape("SELECT 1 AS one") == ("SUCCESS_WITH_CONTENT", True, "one")
    assert session.first_page(SCORES[1])["remarks"] == [{"level": "note", "text": "inserted 3 rows"}]
    started = session.first_page("INSERT INTO nowhere SELECT n FROM ticks")
    assert started["results"]["data"] == [{"kind": "INSERT", "fields": [started["jobID"]]}]


def test_values_in_each_row_format(gateway):
    session = gateway.session({"table.local-time-zone": "GMT-03:30"})
    query = """SELECT 0.05 AS d, ARRAY[1, NULL] AS a, MAP[1, 'x'] AS m, INTERVAL '2' YEAR AS i,
        CAST(ROW('"[', TO_TIMESTAMP_LTZ(0, 3)) AS ROW<s STRING, t TIMESTAMP_LTZ(3)>) AS r,
        CAST(NULL AS INT) AS n"""
    row = {"s": '"[', "t": "1969-12-31T20:30:00Z"}
    assert session.rows(query) == [[0.05, [1, None], {"1": "x"}, 24, row, None]]
    texts = ["0.05", "[1, NULL]", "{1=x}", "+2-00", '("[, 1969-12-31 20:30:00.000)', None]
    assert session.rows(query, "&rowFormat=PLAIN_TEXT") == [texts]
    ends = "SELECT DATE '0001-01-01', TIMESTAMP '9999-12-31 23:59:59.999999999'"
    assert session.rows(ends) == [["0001-01-01", "9999-12-31T23:59:59.999999999"]]


def test_a_stream_gives_changes_until_it_is_cancelled(gateway):
    session = prepared(gateway, SCORES)
    operation = session.submit("SELECT SUM(score) FROM scores WHERE name = 'bob'")
    changes = session.changes(operation)
    assert next(changes) == {"kind": "INSERT", "fields": [20]}
    session.rows("INSERT INTO scores VALUES ('bob', 1)")
    assert next(changes) == {"kind": "UPDATE_BEFORE", "fields": [20]}
    assert next(changes) == {"kind": "UPDATE_AFTER", "fields": [21]}
    assert gateway.call("POST", f"{operation}/cancel").ok() == {"status": "CANCELED"}
    assert gateway.get(f"{operation}/status") == {"status": "CANCELED"}
    # A result that was cut short must not seem complete.
    with pytest.raises(AssertionError, match="has been cancelled"):
        next(changes)
    assert gateway.call("DELETE", f"{operation}/close").ok() == {"status": "CLOSED"}
    assert gateway.call("GET", f"{operation}/status").status == 404


def test_cancelling_an_analysis_gives_its_plan(gateway):
    session = prepared(gateway, TICKS)
    operation = session.submit("EXPLAIN ANALYZE SELECT n FROM ticks")
    until(lambda: gateway.get(f"{operation}/status") == {"status": "FINISHED"})
    gateway.call("POST", f"{operation}/cancel").ok()
    assert "ticks" in next(session.changes(operation))["fields"][0]


def test_only_the_last_page_can_be_fetched_again(gateway):
    session = gateway.session()
    operation = session.submit("SELECT 1")
    for token, answer in enumerate(session.answers(operation)):
        assert gateway.get(f"{operation}/result/{token}?remarks=true") == answer.json
    assert answer.json["resultType"] == "EOS"
    for wrong in (0, token + 1, "next", f"{token}?rowFormat=XML"):
        assert gateway.call("GET", f"{operation}/result/{wrong}").status == 400


def test_an_error_has_its_place_and_its_advice(gateway):
    session = prepared(gateway, SCORES)
    statement = "SELECT 'é', scor FROM scores"
    error = session.error(statement)
    assert statement.encode()[error["start"] : error["end"]] == b"scor"
    assert "did you mean `score`?" in error["advice"]
    assert "by zero" in session.error("SELECT 1 / (score - 20) FROM scores")["message"]
    assert "one statement" in session.error("SELECT 1; SELECT 2")["message"]

    session.rows("CREATE VIEW broken AS SELECT 1 / (score - 20) AS x FROM scores")
    assert session.error("SELECT * FROM broken" + " " * 100)["start"] is None

    operation = session.submit("SELEC")
    until(lambda: gateway.get(f"{operation}/status") == {"status": "ERROR"})
    assert list(gateway.call("GET", f"{operation}/result/0").json) == ["errors"]
    assert gateway.call("POST", f"{session.path}/statements", b"{").status == 400


def test_execution_config_holds_for_one_statement(gateway):
    zone = {"table.local-time-zone": "UTC"}
    session = prepared(gateway, SCORES, zone)
    config = BATCH | {"table.local-time-zone": "Asia/Tokyo"}
    query = "SELECT TO_TIMESTAMP_LTZ(COUNT(*), 0) FROM scores"
    assert session.rows(query, executionConfig=config) == [["1970-01-01T09:00:03Z"]]
    assert "zz" in session.error(query, executionConfig=config | {"zz": "1"})["message"]
    assert gateway.get(session.path)["properties"] == zone


def test_cancelling_stops_an_awaited_insert_and_closing_does_not(gateway):
    session = prepared(gateway, TICKS, {"table.dml-sync": "true"})
    closed = session.submit("INSERT INTO nowhere SELECT n FROM ticks")
    cancelled = session.submit("INSERT INTO nowhere SELECT n / 2 FROM ticks")
    until(lambda: job_statuses(gateway) == ["RUNNING"])
    assert gateway.get(f"{closed}/result/0")["resultType"] == "NOT_READY"
    assert gateway.get(f"{cancelled}/status") == {"status": "PENDING"}
    gateway.call("DELETE", f"{closed}/close").ok()
    until(lambda: job_statuses(gateway) == ["RUNNING", "RUNNING"])
    gateway.call("POST", f"{cancelled}/cancel").ok()
    until(lambda: job_statuses(gateway) == ["RUNNING", "CANCELED"])


def test_a_materialized_table_in_the_catalog_and_among_the_jobs(gateway):
    totals = """CREATE MATERIALIZED TABLE totals AS
        SELECT name, SUM(score) AS total FROM scores GROUP BY name"""
    session = prepared(gateway, [*SCORES, totals, "CREATE VIEW best AS SELECT 1 AS one"])
    tables = {table["name"]: table for table in gateway.get("/catalog")["tables"]}
    kinds = {name: table["kind"] for name, table in tables.items()}
    assert kinds == {"best": "view", "scores": "table", "totals": "materialized"}
    assert tables["scores"]["columns"][1] == {"name": "score", "type": "INT", "nullable": True}

    jobs = gateway.get("/jobs")
    [job] = jobs["jobs"]
    assert (jobs["read_only"], job["status"], job["failure"]) == (False, "RUNNING", None)
    assert f'job_id="{job["id"]}"' in gateway.call("GET", "/metrics").text
    assert [entry["name"] for entry in gateway.get("/health")["jobs"]] == [job["name"]]
    assert Gateway(gateway.url, None).get("/health") == {"healthy": True}

    tables = f"{session.path}/materialized-tables"
    refresh = gateway.call("POST", f"{tables}/default_database.%60totals%60/refresh", {}).ok()
    assert list(session.changes(f"{session.path}/operations/{refresh['operationHandle']}"))
    lookup = "SELECT total FROM totals WHERE name = 'alice'"
    until(lambda: session.rows(lookup, executionConfig=BATCH) == [[15]])
    assert gateway.call("POST", f"{tables}/totals%20SUSPEND--/refresh", {}).status == 400


# Who gets in


@pytest.mark.parametrize("password", [None, "wrong"])
def test_only_the_page_and_a_bare_health_need_no_password(gateway, password):
    session = gateway.session()
    stranger = Gateway(gateway.url, password)
    for path in ("/jobs", "/metrics", "/catalog", "/v1/info", session.path, "/other"):
        assert stranger.call("GET", path).status == 401
    assert stranger.call("POST", "/v4/sessions", {}).status == 401
    assert stranger.call("POST", f"{session.path}/statements", {"statement": "SET"}).status == 401
    assert stranger.call("GET", "/").status == 200
    assert stranger.get("/health") == {"healthy": True}


def test_another_site_can_do_nothing_even_without_a_password(serve):
    gateway = Gateway(serve("--no-password").http, None)
    port = urlsplit(gateway.url).port
    rebound = {"Host": f"other.example:{port}", "Origin": f"http://other.example:{port}"}
    foreign = [{"Origin": "http://other.example"}, {"Origin": "http://127.0.0.1:1"}, rebound]
    foreign += [{"Origin": "null"}, {"Sec-Fetch-Site": "cross-site"}, {"Host": "127.0.0.1.example"}]
    for headers in foreign:
        for method, path in [("POST", "/sessions"), ("OPTIONS", "/sessions"), ("GET", "/jobs")]:
            answer = gateway.call(method, path, None, headers)
            assert answer.status == 403 and "Access-Control-Allow-Origin" not in answer.headers
        assert gateway.call("GET", "/health", None, headers).ok() == {"healthy": True}
    for headers in ({}, {"Origin": gateway.url}, {"Host": "localhost"}, {"Host": f"[::1]:{port}"}):
        gateway.call("POST", "/sessions", {}, headers).ok()


def test_tls_is_required_and_a_stalled_handshake_holds_up_nobody(secure_gateway):
    with dial(secure_gateway) as stalled:
        assert secure_gateway.session().rows("SELECT 1") == [[1]]
        assert select.select([stalled], [], [], 0)[0] == []
    with dial(secure_gateway) as plain:
        plain.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert not read_to_end(plain).startswith(b"HTTP")


# Limits


def read_to_end(connection):
    try:
        return connection.makefile("rb").read()
    except ConnectionResetError:
        return b""


def test_sessions_are_limited_and_expire(serve):
    gateway = connect(serve("--max-sessions", "2"))
    kept, closed = gateway.session(), gateway.session()
    refusal = gateway.call("POST", "/sessions")
    assert refusal.status == 429 and "--max-sessions" in refusal.text
    gateway.call("DELETE", closed.path).ok()
    idle = gateway.session({"sql-gateway.session.idle-timeout": "100 ms"})
    until(lambda: gateway.call("POST", "/sessions").status == 200)
    assert gateway.call("GET", idle.path).status == 404
    assert kept.rows("SELECT 1") == [[1]]


def test_operations_are_limited_and_expire(gateway):
    session = gateway.session({"sql-gateway.session.idle-timeout": "3 s"})
    operations = [session.submit("SELECT 1") for _ in range(32)]
    submit = ("POST", f"{session.path}/statements", {"statement": "SELECT 1"})
    assert gateway.call(*submit).status == 429
    # One whose rows have all been fetched makes room.
    list(session.changes(operations[-1]))
    gateway.call(*submit).ok()
    # The refused requests keep the session alive, and not its operations.
    until(lambda: gateway.call(*submit).status == 200)
    assert gateway.call("GET", f"{operations[0]}/status").status == 404


def test_a_request_is_limited(gateway):
    session = gateway.session()
    assert session.rows("SELECT 1" + " " * (3 << 20)) == [[1]]
    too_long = {"statement": "SELECT 1" + " " * (8 << 20)}
    assert gateway.call("POST", f"{session.path}/statements", too_long).status == 413


def test_a_page_is_limited_and_no_row_is_lost_between_pages(gateway):
    numbers = """CREATE TABLE numbers (n INT) WITH ('connector' = 'datagen',
        'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '5000')"""
    session = prepared(gateway, [numbers])
    answers = list(session.answers(session.submit("SELECT n, REPEAT('x', 1000) FROM numbers")))
    assert max(len(answer.text) for answer in answers) < (1 << 20) + 3000
    rows = [row["fields"][0] for answer in answers for row in answer.ok()["results"]["data"]]
    assert sorted(rows) == list(range(1, 5001))


def test_a_client_that_fetches_nothing_holds_up_no_writer(gateway):
    session = prepared(gateway, SCORES)
    operation = session.submit("SELECT name FROM scores WHERE score = 0")
    for number in range(100):
        session.rows(f"INSERT INTO scores VALUES ('{number}', 0)")
    changes = session.changes(operation)
    assert {next(changes)["fields"][0] for _ in range(100)} == {str(n) for n in range(100)}


def test_silent_connections_are_closed(secure_gateway):
    login = f"Authorization: Bearer {secure_gateway.password}"
    head = f"POST /sessions HTTP/1.1\r\nHost: localhost\r\n{login}"
    without_handshake, connections = dial(secure_gateway), []
    starts = ["", head, f"{head}\r\n\r\n", f"{head}\r\nContent-Length: 2\r\n\r\n{{"]
    for start in starts:
        plain = dial(secure_gateway)
        connections.append(secure_gateway.tls.wrap_socket(plain, server_hostname="127.0.0.1"))
        connections[-1].sendall(start.encode())
    assert read_to_end(without_handshake) == b""
    statuses = [read_to_end(connection)[9:12] for connection in connections]
    assert statuses[2:] == [b"200", b"408"]


def test_connections_beyond_the_limit_wait_for_a_place(gateway):
    crowd = [dial(gateway) for _ in range(512)]
    with dial(gateway) as late:
        late.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
        # If the machine is slow, the server may have closed a silent connection by now.
        is_answered = select.select([late], [], [], 0.3)[0]
        assert not is_answered or select.select(crowd[:1], [], [], 0)[0]
        for connection in crowd:
            connection.close()
        assert read_to_end(late).startswith(b"HTTP/1.1 200")


# The shell


def shell_environment(gateway, **more):
    return os.environ | {"PLIMSOLL_PASSWORD": gateway.password} | more


def shell(gateway, script, *flags, **env):
    command = [BINARY, "shell", "--log-format", "plain", *flags]
    if gateway:
        command += ["--connect", gateway.url]
        env = shell_environment(gateway, **env)
    return subprocess.run(
        command, input=script, env=env, capture_output=True, text=True, timeout=PATIENCE
    )


@pytest.mark.parametrize("format", ["changelog", "table", "csv", "json"])
def test_the_shell_prints_the_same_with_a_server_as_without(gateway, format):
    script = """
        CREATE VIEW v AS SELECT * FROM (VALUES ('a,b', 9), ('', 10), (NULL, ${N})) AS t (k, n);
        SELECT k, n, ARRAY[n] AS a, x'01' AS b, U&'\\001b' AS e FROM v ORDER BY n DESC LIMIT 3;
        SELECT
          nothing FROM v;
        EXPLAIN SELECT 1;
        SHOW VIEWS"""
    flags = ["--format", format, "--var", "N=7"]
    local, remote = shell(None, script, *flags), shell(gateway, script, *flags)
    assert (remote.stdout, remote.stderr) == (local.stdout, local.stderr)
    assert "`nothing`" in remote.stderr and remote.stderr.count("error") == 1


def test_the_shell_waits_for_a_bounded_insert_and_leaves_a_stream_to_the_server(serve):
    gateway = connect(serve("--max-sessions", "1"))
    script = [*SCORES, *TICKS, "INSERT INTO nowhere SELECT n FROM ticks"]
    assert "STOP JOB" in shell(gateway, ";".join(script)).stderr
    script = "INSERT INTO scores SELECT 'eve', MAX(score) FROM scores; SELECT COUNT(*) FROM scores"
    assert shell(gateway, script, "--set", "execution.runtime-mode=batch").stdout == "+I[4]\n"
    assert job_statuses(gateway) == ["RUNNING", "FINISHED"]


def test_a_piped_shell_follows_a_stream_until_a_signal(serve):
    gateway = connect(serve("--max-sessions", "1"))
    command = [BINARY, "shell", "--connect", gateway.url]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=shell_environment(gateway), **pipes) as process:
        process.stdin.write("CREATE TABLE log (n INT); TABLE log; INSERT INTO log VALUES 7;\n")
        process.stdin.flush()
        assert process.stdout.readline() == "+I[7]\n"
        process.terminate()
        assert process.wait(PATIENCE) == 128 + signal.SIGTERM
    # It has closed its session.
    gateway.session()


def test_the_shell_on_a_terminal_completes_and_survives_ctrl_c(gateway, tmp_path):
    writer = prepared(gateway, SCORES)
    keyboard, terminal = pty.openpty()
    env = shell_environment(gateway, HOME=str(tmp_path), TERM="xterm")
    ends = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    process = subprocess.Popen([BINARY, "shell", "--connect", gateway.url], env=env, **ends)

    def see(text):
        shown = b""
        while text.encode() not in shown:
            assert select.select([keyboard], [], [], PATIENCE)[0], shown
            shown += os.read(keyboard, 1)

    try:
        see("plimsoll> ")
        os.write(keyboard, b"SELECT SUM(score) FROM scores WHERE nam\t = 'alice';\r")
        see(" 15 ")
        writer.rows("INSERT INTO scores VALUES ('alice', 100)")
        see(" 115 ")
        process.send_signal(signal.SIGINT)
        see("plimsoll> ")
        os.write(keyboard, b"SELECT 6 * 7;\r")
        see(" 42 ")
        see("plimsoll> ")
        os.write(keyboard, b"\x04")
        assert process.wait(PATIENCE) == 0
    finally:
        process.kill()


def test_the_shell_keeps_its_password_safe(secure_gateway, certificate):
    trust = {"SSL_CERT_FILE": str(certificate)}
    assert shell(secure_gateway, "SELECT 1", **trust).stdout == "+I[1]\n"
    untrusted = shell(secure_gateway, "SELECT 1")
    assert untrusted.returncode == 1 and "certificate" in untrusted.stderr
    wrong = shell(secure_gateway, "SELECT 1", PLIMSOLL_PASSWORD="wrong", **trust)
    assert wrong.returncode == 1 and "missing or wrong" in wrong.stderr


def test_the_shell_sends_no_password_in_the_clear_beyond_loopback(gateway):
    # The system takes 127.1 for 127.0.0.1, where the shell sees a name that might be any machine's.
    elsewhere = Gateway(gateway.url.replace("127.0.0.1", "127.1"), gateway.password)
    refused = shell(elsewhere, "SELECT 1")
    assert refused.returncode == 2 and "--no-tls" in refused.stderr
    assert shell(elsewhere, "SELECT 1", "--no-tls").stdout == "+I[1]\n"
