-- What psql prints for this script is in psql.out.
CREATE TABLE accounts (
  id INT, "owner name" VARCHAR(20), balance DECIMAL(10, 2), opened TIMESTAMP(3), tags ARRAY<STRING>,
  PRIMARY KEY (id) NOT ENFORCED
);
INSERT INTO accounts VALUES
  (1, 'alice', 10.50, TIMESTAMP '2024-01-02 03:04:05.600', ARRAY['new', 'two words']),
  (2, 'bob; "b"', -0.05, NULL, NULL);
UPDATE accounts SET balance = balance + 1 WHERE id = 1;
CREATE VIEW rich AS SELECT id FROM accounts WHERE balance > 0;
CREATE MATERIALIZED TABLE total AS SELECT SUM(balance) AS balance FROM accounts;
CREATE DATABASE archive;
CREATE TABLE archive."it's ""old""" (id BIGINT);
SELECT * FROM accounts ORDER BY id;
SELECT "owner name" AS "a`b""c" /* "not a name" */ FROM accounts WHERE id = $1 \bind 2 \g
SELECT 1 AS one \; SELECT 2 AS two;

-- The catalog.
\dt
\dv
\dm
\d
\dt+ archive.*
\d accounts
\d+ accounts
\d+ rich
\d total
\d archive.*
\dn
\l+
SELECT table_name, column_name, data_type, is_nullable FROM information_schema.columns
  WHERE table_schema = current_schema() AND table_name LIKE 'acc%' ORDER BY ordinal_position DESC LIMIT 2;
SELECT * FROM pg_catalog.pg_locks;
SELECT count(*) FROM information_schema.tables;

-- COPY and cursors.
COPY (SELECT id, "owner name", opened FROM accounts ORDER BY id) TO STDOUT;
COPY (SELECT id, "owner name", opened FROM accounts ORDER BY id) TO STDOUT WITH (FORMAT csv, HEADER);
COPY (SUBSCRIBE SELECT * FROM (VALUES (1, 'a\b')) AS t (n, op)) TO STDOUT CSV HEADER;
COPY accounts FROM STDIN;
\.
BEGIN;
DECLARE ids CURSOR FOR SELECT id FROM accounts ORDER BY id;
FETCH 1 FROM ids;
FETCH ALL ids;
COMMIT;
FETCH ids;

-- Settings.
SET TIME ZONE 'Asia/Kolkata';
SELECT TO_TIMESTAMP_LTZ(0, 3) AS epoch;
SET 'table.local-time-zone' = 'GMT+02:00';
SELECT TO_TIMESTAMP_LTZ(0, 3) AS epoch;
SHOW TimeZone;
SET application_name = 'script';
SELECT current_setting('application_name'), current_setting('server_version_num'), current_schema();
SET client_encoding = 'LATIN1';
SET search_path TO nowhere, archive;
SHOW TABLES;
DISCARD ALL;
SHOW search_path;

-- Errors point at their place, after names whose length changes in backticks too.
SELECT 'é' AS "``""", balanse FROM accounts;
BEGIN;
DELETE FROM accounts WHERE id = 2;
ROLLBACK;
SELECT id FROM accounts;
