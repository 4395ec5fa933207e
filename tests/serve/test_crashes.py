"""Kills the server at random moments, while clients write rows and change the catalog."""

import os
import random
import threading
import time

import psycopg

KILLS = int(os.environ.get("PLIMSOLL_KILLS", "25"))

MATERIALIZED = {
    "totals": "SELECT owner, SUM(balance) AS balance, COUNT(*) AS n FROM accounts GROUP BY owner",
    "richest": "SELECT owner, balance FROM totals ORDER BY balance DESC, owner LIMIT 3",
    "odd": "SELECT id, id % 5 AS kind FROM events WHERE id % 2 = 1",
    "kinds": "SELECT kind, COUNT(*) AS n FROM odd GROUP BY kind",
    "joined": "SELECT k.n, t.balance FROM kinds k JOIN totals t ON k.kind = t.owner",
    "ticks": "SELECT n FROM numbers WHERE n % 3 = 0",
    "tick_sums": "SELECT n % 7 AS k, SUM(n) AS total FROM ticks GROUP BY n % 7",
}
NUMBERS = 1500 * KILLS
INIT = f"""
    SET 'execution.checkpointing.interval' = '150 ms';
    CREATE TABLE accounts (id INT PRIMARY KEY NOT ENFORCED, owner INT, balance INT);
    CREATE TABLE events (id INT);
    CREATE TABLE copied (id INT, kind INT);
    CREATE TABLE numbers (n BIGINT) WITH ('connector' = 'datagen', 'fields.n.kind' = 'sequence',
      'fields.n.start' = '1', 'fields.n.end' = '{NUMBERS}', 'rows-per-second' = '4000');
    INSERT INTO events VALUES -1;
    {"".join(f"CREATE MATERIALIZED TABLE {t} AS {query};" for t, query in MATERIALIZED.items())}
    INSERT INTO copied TABLE odd;
"""


def connect(server):
    login = {"host": "127.0.0.1", "user": "test", "password": server.password}
    return psycopg.connect(**login, port=server.postgres_port, autocommit=True)


def rows(connection, query):
    return sorted(connection.execute(query).fetchall())


def eventually(holds):
    """The limit turns a hang into a failure, and does not judge speed."""
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline, "it never came to hold"
        time.sleep(0.05)


class Client:
    """It knows the state after its last acknowledged statement, and after the one in hand."""

    def __init__(self, seed, state):
        self.random, self.state, self.next_state = random.Random(seed), state, state
        self.acknowledged, self.fault = 0, None

    def work(self, server):
        try:
            with connect(server) as connection:
                while True:
                    sql, self.next_state = self.step()
                    connection.execute(sql)
                    self.state, self.acknowledged = self.next_state, self.acknowledged + 1
        except psycopg.Error as error:
            # An error that the server has sent has a code. A lost connection has none.
            self.fault = error if error.sqlstate else None

    def check(self, connection):
        assert self.fault is None
        found = self.read(connection)
        assert found in [self.state, self.next_state]
        self.state = self.next_state = found


class Appender(Client):
    def step(self):
        new = range(len(self.state), len(self.state) + self.random.randint(1, 3))
        return f"INSERT INTO events VALUES {', '.join(map(str, new))}", [*self.state, *new]

    def read(self, connection):
        return [id for (id,) in rows(connection, "TABLE events")]


class Updater(Client):
    def step(self):
        id, owner, amount = (self.random.randrange(most) for most in [20, 5, 100])
        if amount < 20:
            rest = {key: row for key, row in self.state.items() if key != id}
            return f"DELETE FROM accounts WHERE id = {id}", rest
        if amount < 50:
            raised = {key: (o, b + (o == owner)) for key, (o, b) in self.state.items()}
            return f"UPDATE accounts SET balance = balance + 1 WHERE owner = {owner}", raised
        sql = f"INSERT INTO accounts VALUES ({id}, {owner}, {amount})"
        return sql, self.state | {id: (owner, amount)}

    def read(self, connection):
        return {id: (owner, balance) for id, owner, balance in rows(connection, "TABLE accounts")}


class Definer(Client):
    """Its state has the name of the second column of each object."""

    def step(self):
        kind = self.random.choice(["TABLE", "VIEW", "MATERIALIZED TABLE"])
        name, column = f"x_{kind[0]}{self.random.randrange(2)}", f"c{self.acknowledged}"
        query = f"SELECT owner, balance AS {column} FROM totals"
        changed = self.state | {name: column}
        if name not in self.state:
            body = f"(owner INT, {column} INT)" if kind == "TABLE" else f"AS {query}"
            return f"CREATE {kind} {name} {body}", changed
        choice = self.random.randrange(4)
        if choice == 0:
            return f"DROP {kind} {name}", {key: it for key, it in self.state.items() if key != name}
        if choice == 1:
            action = self.random.choice(["SUSPEND", "RESUME"])
            return f"ALTER MATERIALIZED TABLE kinds {action}", self.state
        if kind == "TABLE":
            old = self.state[name]
            return f"ALTER TABLE {name} RENAME {old} TO {old}_", self.state | {name: f"{old}_"}
        return f"ALTER {kind} {name} AS {query}", changed

    def read(self, connection):
        found = {}
        for (name,) in rows(connection, "SHOW TABLES LIKE 'x%'"):
            result = connection.execute(f"TABLE {name}")
            found[name] = result.description[1].name
            if not name.startswith("x_T"):
                expected = rows(connection, "SELECT owner, balance FROM totals")
                assert sorted(result.fetchall()) == expected
        return found


def check_table(connection, name):
    assert rows(connection, f"TABLE {name}") == rows(connection, MATERIALIZED[name]), name


def test_kills_lose_nothing_that_was_acknowledged(serve, tmp_path):
    (tmp_path / "init.sql").write_text(INIT)
    clients, pauses = [Appender(1, [-1]), Updater(2, {}), Definer(3, {})], random.Random(4)
    for kill in range(KILLS):
        server = serve("-i", "init.sql", "--workers", 1 + kill % 2)
        with connect(server) as connection:
            connection.execute("ALTER MATERIALIZED TABLE kinds RESUME")
            for client in clients:
                client.check(connection)
            for name in ["totals", "richest", "odd", "kinds", "joined"]:
                check_table(connection, name)
        threads = [threading.Thread(target=client.work, args=[server]) for client in clients]
        for thread in threads:
            thread.start()
        time.sleep(pauses.random() * 0.6)
        server.kill()
        for thread in threads:
            thread.join()
        assert "has failed" not in server.log.read_text(), server.log.read_text()

    server = serve("-i", "init.sql")
    with connect(server) as connection:
        connection.execute("ALTER MATERIALIZED TABLE kinds RESUME")
        for client in clients:
            client.check(connection)
            assert client.acknowledged > 0
        ticks = [(n,) for n in range(3, NUMBERS + 1, 3)]
        eventually(lambda: len(rows(connection, "TABLE ticks")) >= len(ticks))
        assert rows(connection, "TABLE ticks") == ticks
        for name in MATERIALIZED.keys() - {"ticks"}:
            check_table(connection, name)
        odd = rows(connection, "TABLE odd")
        eventually(lambda: len(rows(connection, "TABLE copied")) >= len(odd))
        assert rows(connection, "TABLE copied") == odd
        stored = rows(connection, "SHOW TABLES NOT LIKE 'x_V%'")
    assert len(list((tmp_path / "state/tables").iterdir())) == len(stored) - 1
    server.stop()


def test_a_kill_during_the_init_script_repeats_none_of_it(serve, tmp_path):
    count = 40
    steps = (f"CREATE TABLE t{n} (n INT); INSERT INTO t0 VALUES {n};" for n in range(count))
    (tmp_path / "init.sql").write_text("".join(steps))
    tables = tmp_path / "state/tables"
    for made in range(1, count, 6):
        server = serve("-i", "init.sql", awaited=False)
        while not tables.exists() or len(list(tables.iterdir())) < made:
            assert server.process.poll() is None, server.log.read_text()
        server.kill()
    with connect(serve("-i", "init.sql")) as connection:
        assert rows(connection, "TABLE t0") == [(n,) for n in range(count)]
        assert len(rows(connection, "SHOW TABLES")) == count


def test_jobs_share_one_budget_and_only_the_one_that_cannot_spill_fails(serve):
    def numbers(name, end):
        return f"""CREATE TABLE {name} (n BIGINT) WITH ('connector' = 'datagen',
            'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '{end}',
            'rows-per-second' = '1000000')"""

    def statuses():
        return {name: status for _, name, status, _ in rows(connection, "SHOW JOBS")}

    server = serve("--set", "plimsoll.memory.limit=250mb", "--workers", 1)
    with connect(server) as connection:
        connection.execute(numbers("endless", 10**9))
        connection.execute("CREATE TABLE t (n INT)")
        connection.execute("CREATE MATERIALIZED TABLE small AS SELECT COUNT(*) AS n FROM t")
        # All the values are of one key, whose state cannot be spilled.
        connection.execute(
            """CREATE MATERIALIZED TABLE huge FRESHNESS = INTERVAL '10' SECOND AS SELECT
               COUNT(DISTINCT CONCAT(REPEAT('x', 2000), CAST(n AS STRING))) AS n FROM endless"""
        )
        written = 0
        while statuses()["materialized-table_huge"] == "RUNNING":
            connection.execute("INSERT INTO t VALUES 1")
            written += 1
            time.sleep(0.05)
        # Its memory must be back before another job could be blamed for it.
        for _ in range(60):
            connection.execute("INSERT INTO t VALUES 1")
            written += 1
            time.sleep(0.05)
        assert statuses()["materialized-table_small"] == "RUNNING"
        assert rows(connection, "TABLE small") == [(written,)]
    assert "more than its limit of 250 MB" in server.log.read_text()
