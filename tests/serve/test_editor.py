"""The page of `plimsoll serve`, in Chromium. SCREENSHOTS may name a folder for pictures of it."""

import os
import re
import shutil
import time
import urllib.error
import urllib.request

import pytest
from playwright.sync_api import expect, sync_playwright

MARKUP = "<img src=x onerror=alert(1)>"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
SALES = "CREATE TABLE sales (id INT PRIMARY KEY NOT ENFORCED, shop STRING, amount INT);"

# The limit turns a hang into a failure, and does not judge speed.
PATIENCE = 60
expect.set_options(timeout=1000 * PATIENCE)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        program = os.environ.get("CHROMIUM") or shutil.which("chromium")
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)


class Tab:
    """A user's tab, which has logged in."""

    def __init__(self, context, server, faults):
        self.page = page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda it: it.url.startswith(server.http) or faults.append(it.url))
        page.goto(server.http)
        if server.password:
            page.get_by_label("Password").fill(server.password)
            page.keyboard.press("Enter")
        self.editor = page.get_by_role("textbox", name="SQL")
        self.outcomes = page.locator("#progress .tag")
        self.error = page.locator("#error")
        expect(self.editor).to_be_focused()

    def run(self, script, *outcomes):
        self.editor.fill(script)
        self.editor.press("Control+Enter")
        if outcomes:
            expect(self.outcomes).to_have_text(list(outcomes))

    def click(self, name, role="button"):
        self.page.get_by_role(role, name=name, exact=True).click()

    def expect_text(self, selector, text):
        expect(self.page.locator(selector)).to_contain_text(text)

    def expect_cells(self, *texts):
        expect(self.page.locator("#rows td")).to_have_text(list(texts))

    def photograph(self, name):
        """Also checks that the view fits a narrow window, and that no text has become markup."""
        for width, scheme in [(400, "dark"), (1200, "light")]:
            self.page.set_viewport_size({"width": width, "height": 700})
            self.page.emulate_media(color_scheme=scheme)
            assert self.page.evaluate("document.documentElement.scrollWidth") <= width
            if folder := os.environ.get("SCREENSHOTS"):
                # A chart fits itself to the window at its next drawing.
                self.page.wait_for_timeout(400)
                self.page.screenshot(path=f"{folder}/serve-{name}-{width}.png", full_page=True)
        assert self.page.locator("img").count() == 0


@pytest.fixture
def open_tab(browser):
    context, faults = browser.new_context(), []
    yield lambda server: Tab(context, server, faults)
    context.close()
    assert not faults


def test_a_script_is_split_and_its_error_is_marked(serve, open_tab):
    tab = open_tab(serve())
    script = r"""-- A comment; with a semicolon
        CREATE TABLE `a;b` (s STRING) WITH ('connector' = 'blackhole'); // it's another;
        EXECUTE STATEMENT SET BEGIN
          INSERT INTO `a;b` SELECT CASE WHEN TRUE THEN ';' END; INSERT INTO `a;b` VALUES 'x';
        END;;
        BEGIN STATEMENT SET; INSERT INTO `a;b` VALUES 'y'; END;
        SELECT 'it''s;' /* ; */, e'\';' -- The end;"""
    tab.run(script, "done", "done", "done", "1 row")
    tab.expect_cells("it's;", "';")

    script = "SELECT 'é';\nSELECT '😀é', amont FROM (VALUES 1) AS t (amount);\nSELECT 3"
    tab.run(script, "1 row", "failed", "not run")
    expect(tab.page.locator("mark")).to_have_text("amont")
    expect(tab.error).to_contain_text(re.compile(r"Line 2: .*amont.*Help: .*amount"))
    tab.photograph("error")

    tab.page.reload()
    expect(tab.editor).to_have_value(script)
    tab.editor.press("Control+End")
    tab.editor.press("Shift+Home")
    tab.editor.press("Control+Enter")
    expect(tab.outcomes).to_have_text(["1 row"])
    tab.expect_cells("3")

    tab.run("SELECT 1; /* SELECT 2", "1 row", "failed")
    expect(tab.error).to_contain_text("expected a closing */")

    # The place of this error is in the view, so the whole statement is marked.
    view = "CREATE VIEW v AS SELECT CAST(s AS INT) AS n FROM (VALUES 'x', 'y') AS t (s);"
    tab.run(f"{view}\nTABLE v", "done", "failed")
    expect(tab.page.locator("mark")).to_have_text("TABLE v")
    expect(tab.error).to_contain_text("CAST(s AS INT)")


def test_a_result_follows_its_changes(serve, open_tab):
    server = serve("--no-password")
    writer, tab = open_tab(server), open_tab(server)
    rows = f"(1, 'NULL', 5), (2, NULL, 7), (3, '{MARKUP}', 9)"
    writer.run(f"{SALES} INSERT INTO sales VALUES {rows}", "done", "done")
    writer.expect_text("#progress", "inserted 3 rows")
    tab.run(f"""SELECT shop AS `{MARKUP}`, SUM(amount) AS total FROM sales
        GROUP BY shop ORDER BY total DESC LIMIT 5""")
    tab.expect_cells(MARKUP, "9", "NULL", "7", "NULL", "5")
    expect(tab.page.locator("#rows .null")).to_have_count(1)
    tab.photograph("table")

    writer.run("UPDATE sales SET amount = 10 WHERE id = 1; DELETE FROM sales WHERE id = 2")
    tab.expect_cells("NULL", "10", MARKUP, "9")
    expect(tab.page.locator("#rows .null")).to_have_count(0)
    tab.click("total")
    tab.expect_cells(MARKUP, "9", "NULL", "10")

    tab.click("Chart")
    tab.expect_text("#legend", f"{MARKUP}9")
    tab.expect_text("#legend", "NULL10")
    tab.expect_text("#caption", "arrival")
    tab.photograph("arrival")
    tab.click("Stop")
    expect(tab.outcomes).to_have_text(["stopped"])
    expect(tab.page.get_by_role("button", name="Run")).to_be_focused()


def test_limits_are_stated_when_they_are_reached(serve, open_tab):
    tab = open_tab(serve())
    numbers = """CREATE TABLE numbers (n INT) WITH ('connector' = 'datagen',
        'rows-per-second' = '1000000', 'fields.n.kind' = 'sequence',
        'fields.n.start' = '1', 'fields.n.end' = '25000');"""
    query = "SELECT TO_TIMESTAMP_LTZ(n, 0) AS ts, 'k' || CAST(n % 10 AS STRING) AS k, n FROM numbers"
    tab.run(numbers + query, "done", "25,000 rows")
    tab.expect_text("#shortfall", "only a part of the result")
    tab.expect_text("#shown-rows", "Rows 1 to 25 of the 20,000 held")
    tab.click("Last")
    expect(tab.page.locator("#rows td").last).to_have_text("25000")
    tab.photograph("partial")

    tab.click("Chart")
    expect(tab.page.locator("#plot path")).to_have_count(8)
    tab.expect_text("#caption", "Only the first 8 lines are drawn. A line has only its latest 1,000")
    tab.page.get_by_label("Role of k").select_option("unused")
    expect(tab.page.locator("#legend li")).to_have_text(["n25,000"])
    tab.photograph("chart")

    # Rows that have been forgotten can still be deleted and updated.
    state = tab.page.evaluate("""async () => {
        const { Rows, MOST_ROWS } = await import("./rows.js");
        const rows = new Rows();
        const change = (kind, text) => ({ kind, fields: [text] });
        rows.apply(Array.from({ length: MOST_ROWS + 2 }, (_, n) => change("INSERT", `${n}`)));
        rows.apply([change("DELETE", "0"), change("DELETE", "2"), change("UPDATE_BEFORE", "3")]);
        rows.apply([change("UPDATE_AFTER", "in place")]);
        const wasPartial = rows.isPartial;
        rows.apply([change("UPDATE_BEFORE", "1"), change("UPDATE_AFTER", "back")]);
        const held = rows.held().flat();
        return [wasPartial, rows.isPartial, rows.total - held.length, held[0], held.at(-1)];
    }""")
    assert state == [True, False, 0, "in place", "back"]


def test_a_remark_says_why_nothing_comes_out(serve, open_tab):
    tab = open_tab(serve())
    tab.run("""CREATE TABLE clicks (ts TIMESTAMP(3), WATERMARK FOR ts AS ts);
        INSERT INTO clicks VALUES TIMESTAMP '2025-01-31 09:00:10';
        SELECT window_end, COUNT(*) FROM TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '1' MINUTE)
        GROUP BY window_start, window_end""")
    tab.expect_text("#remarks", "the WindowAggregate on line 4 holds results")
    tab.photograph("remark")

    # Running again ends the query before.
    tab.run("EXPLAIN ANALYZE SELECT * FROM clicks", "running")
    expect(tab.page.locator("#result")).to_be_visible()
    tab.click("Stop")
    tab.expect_text("#rows", "clicks")


def test_the_catalog_and_the_jobs(serve, open_tab):
    server = serve()
    tab = open_tab(server)
    name = f"it`s {MARKUP}"
    quoted = "`" + name.replace("`", "``") + "`"
    script = f"""{SALES} INSERT INTO sales VALUES (1, '{MARKUP}', 5);
        CREATE VIEW {quoted} AS SELECT shop AS `{MARKUP}` FROM sales;
        CREATE MATERIALIZED TABLE totals AS
          SELECT shop, SUM(amount) AS total FROM sales GROUP BY shop;
        CREATE TABLE nowhere (n INT) WITH ('connector' = 'blackhole');
        INSERT INTO nowhere SELECT amount FROM sales;
        INSERT INTO nowhere SELECT CAST(shop AS INT) FROM sales -- This one fails."""
    tab.run(script, *["done"] * 7)
    tab.page.get_by_role("link", name="Show the job").last.click()
    tab.expect_text("#job-facts", "FAILED")
    tab.expect_text("#job-remarks", MARKUP)
    tab.photograph("failed")
    tab.click("insert-into_nowhere running", "link")
    tab.expect_text("#job-facts", "RUNNING")
    tab.expect_text("#plan", "Writes to nowhere")
    tab.photograph("jobs")

    tab.click("Catalog", "link")
    sales = tab.page.get_by_role("article").filter(has=tab.page.get_by_label("Query sales"))
    expect(sales.get_by_role("row").first).to_have_text("id keyINT NOT NULL")
    sales.get_by_text("Definition").click()
    expect(sales.locator("pre")).to_contain_text("CREATE TABLE")
    tab.expect_text("#tables", "totals materialized table")
    tab.photograph("catalog")
    tab.page.get_by_role("searchbox").fill("IT`S")
    expect(tab.page.get_by_role("article")).to_have_count(1)
    tab.click(f"Query {name}")
    query = f"SELECT * FROM `default_catalog`.`default_database`.{quoted};"
    expect(tab.editor).to_have_value(f"{script}\n;\n\n{query}")
    tab.page.keyboard.press("Control+Enter")
    tab.expect_cells(MARKUP)

    tab.run("ALTER MATERIALIZED TABLE totals SUSPEND", "done")
    server.stop()
    tab = open_tab(serve())
    tab.click("Jobs", "link")
    tab.click("materialized-table_totals suspended", "link")
    tab.expect_text("#job-remarks", "no plan to show")
    tab.photograph("suspended")


def test_a_restart_of_the_server_is_got_over(serve, open_tab):
    server = serve()
    address = server.http.removeprefix("http://")
    tab = open_tab(server)
    tab.run(f"{SALES} INSERT INTO sales VALUES (1, 'a', 5); SELECT amount FROM sales")
    tab.expect_cells("5")
    server.kill()
    expect(tab.error).to_contain_text("does not answer")

    server = serve("--listen", address)
    tab.run("CREATE TEMPORARY VIEW sales AS SELECT 1", "done")
    tab.expect_text("#notice", "A new session has been opened.")

    # In a new session, this name would mean the lasting table.
    server.kill()
    serve("--listen", address, PLIMSOLL_PASSWORD="another")
    tab.run("DELETE FROM sales")
    expect(tab.page.get_by_role("alert")).to_have_text("That is not the password.")
    tab.photograph("login")
    tab.page.get_by_label("Password").fill("another")
    tab.page.keyboard.press("Enter")
    tab.run("DELETE FROM sales")
    expect(tab.error).to_contain_text("temporary objects are gone")
    tab.photograph("restarted")
    tab.run("SELECT shop FROM sales")
    tab.expect_cells("a")


def test_closing_the_tab_closes_its_session(serve, open_tab):
    server = serve("--no-password", "--max-sessions", 1)
    first, second = open_tab(server), open_tab(server)
    with first.page.expect_response(re.compile(r"/sessions\?")) as opening:
        first.run("SELECT 1", "1 row")
    session = f"{server.http}/v4/sessions/{opening.value.json()['sessionHandle']}"
    second.run("SELECT 2", "failed")
    expect(second.error).to_contain_text("--max-sessions")

    first.page.close(run_before_unload=True)
    deadline = time.monotonic() + PATIENCE
    with pytest.raises(urllib.error.HTTPError, match="404"):
        while time.monotonic() < deadline:
            urllib.request.urlopen(session).close()
            second.page.wait_for_timeout(50)
    second.run("SELECT 2", "1 row")
