-- Every stateful operator. The checkpoints in the folders `format-*` are of this very script and data.
CREATE TABLE e (id INT, k INT, v INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '3' SECOND)
WITH ('connector' = 'filesystem', 'path' = 'events.csv', 'format' = 'csv');
CREATE TABLE parts WITH ('path' = 'parts') LIKE e (OVERWRITING OPTIONS);
CREATE TABLE shown (query STRING, a BIGINT, b BIGINT) WITH ('connector' = 'print');
CREATE VIEW latest AS
SELECT id, k, v, ts FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts DESC) AS r FROM e) WHERE r = 1;
CREATE VIEW marked AS SELECT * FROM APPLY_WATERMARK(TABLE e, DESCRIPTOR(ts), ts - INTERVAL '5' SECOND);

EXECUTE STATEMENT SET BEGIN
  INSERT INTO shown SELECT 'running', k, SUM(v) + COUNT(DISTINCT v) + MAX(v) + CHAR_LENGTH(LISTAGG(CAST(v AS STRING))) FROM e GROUP BY k;
  INSERT INTO shown SELECT 'floats', k, CAST(SUM(CAST(v AS DOUBLE)) + VAR_POP(v) + CARDINALITY(COLLECT(v)) AS BIGINT) + COUNT(DISTINCT CAST(v AS STRING)) FROM e GROUP BY k;
  INSERT INTO shown SELECT 'hop', k, SUM(v) FROM HOP(TABLE parts, DESCRIPTOR(ts), INTERVAL '5' SECOND, INTERVAL '20' SECOND) GROUP BY k, window_start, window_end;
  INSERT INTO shown SELECT 'cumulate', k, MIN(v) FROM CUMULATE(TABLE e, DESCRIPTOR(ts), INTERVAL '10' SECOND, INTERVAL '40' SECOND) GROUP BY k, window_start, window_end;
  INSERT INTO shown SELECT 'session', v, COUNT(*) FROM SESSION(TABLE e PARTITION BY v, DESCRIPTOR(ts), INTERVAL '12' SECOND) GROUP BY v, window_start, window_end;
  INSERT INTO shown SELECT 'first', k, id FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts) AS r FROM e) WHERE r = 1;
  INSERT INTO shown SELECT 'last', k, id FROM latest;
  INSERT INTO shown SELECT 'top', k, id FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY v DESC, id) AS r FROM e) WHERE r <= 2;
  INSERT INTO shown SELECT 'window top', k, id FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end, k ORDER BY v, id) AS r FROM TUMBLE(TABLE e, DESCRIPTOR(ts), INTERVAL '20' SECOND)) WHERE r = 1;
  INSERT INTO shown SELECT 'over', id, SUM(v) OVER (PARTITION BY k ORDER BY ts ROWS BETWEEN 2 PRECEDING AND CURRENT ROW) FROM e;
  INSERT INTO shown SELECT 'range', id, MAX(v) OVER (PARTITION BY k ORDER BY ts RANGE BETWEEN INTERVAL '20' SECOND PRECEDING AND CURRENT ROW) FROM parts;
  INSERT INTO shown SELECT 'lead', id, LEAD(v) OVER (PARTITION BY k ORDER BY ts) FROM e;
  INSERT INTO shown SELECT 'table over', id, RANK() OVER (PARTITION BY k ORDER BY v) FROM e;
  INSERT INTO shown SELECT 'join', a.id, b.id FROM e AS a JOIN parts AS b ON a.id + 50 = b.id;
  INSERT INTO shown SELECT 'interval', a.id, b.id FROM e AS a LEFT JOIN parts AS b ON a.k = b.v AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '9' SECOND;
  INSERT INTO shown SELECT 'window join', a.id, b.id FROM (SELECT * FROM TUMBLE(TABLE e, DESCRIPTOR(ts), INTERVAL '20' SECOND)) AS a JOIN (SELECT * FROM TUMBLE(TABLE e, DESCRIPTOR(ts), INTERVAL '20' SECOND)) AS b
    ON a.k = b.v AND a.window_start = b.window_start AND a.window_end = b.window_end;
  INSERT INTO shown SELECT 'temporal', a.id, b.id FROM parts AS a JOIN latest FOR SYSTEM_TIME AS OF a.ts AS b ON a.v = b.k;
  INSERT INTO shown SELECT 'lookup', a.id, b.id FROM (SELECT *, PROCTIME() AS now FROM e) AS a JOIN parts FOR SYSTEM_TIME AS OF a.now AS b ON a.v = b.id;
  INSERT INTO shown SELECT 'outer join', a.id, b.n FROM latest AS a LEFT JOIN (VALUES 2, 3, 5, 7) AS b (n) ON a.k = b.n;
  INSERT INTO shown SELECT /*+ STATE_TTL('a' = '99999 d', 'b' = '99999 d') */ 'expiring', a.id, b.id FROM latest AS a JOIN e AS b ON a.v = b.id;
  INSERT INTO shown SELECT 'retracting', v % 3, MAX(id) + COUNT(*) FROM latest GROUP BY v % 3;
  INSERT INTO shown SELECT 'updating join', a.id, b.id FROM latest AS a JOIN e AS b ON a.v = b.id;
  INSERT INTO shown SELECT 'text', k, CAST(MAX(CAST(v AS STRING)) AS BIGINT) + COUNT(DISTINCT v) + COUNT(DISTINCT v) FILTER (WHERE id > 70) FROM e GROUP BY k;
  INSERT INTO shown SELECT 'updating top', k, id FROM (SELECT *, ROW_NUMBER() OVER (ORDER BY v, id) AS r FROM latest) WHERE r <= 3;
  INSERT INTO shown SELECT 'recursion', n, 0 FROM (WITH RECURSIVE reach (n) AS (
    SELECT id FROM e WHERE id = 1 UNION SELECT e.id FROM reach JOIN e ON e.id = n + 9) SELECT * FROM reach);
  INSERT INTO shown SELECT 'pattern', k, total FROM e MATCH_RECOGNIZE (
    PARTITION BY k ORDER BY ts MEASURES SUM(A.v) AS total AFTER MATCH SKIP PAST LAST ROW
    PATTERN (A+ B) WITHIN INTERVAL '1' MINUTE DEFINE A AS SUM(A.v) < 30, B AS v < LAST(A.v));
  INSERT INTO shown SELECT 'limit', id, v FROM (SELECT * FROM e ORDER BY ts LIMIT 120 OFFSET 10);
  INSERT INTO shown SELECT 'watermark', 0, COUNT(*) FROM TUMBLE(TABLE marked, DESCRIPTOR(ts), INTERVAL '20' SECOND) GROUP BY window_start, window_end;
END;

SET 'execution.runtime-mode' = 'batch';
EXECUTE STATEMENT SET BEGIN
  INSERT INTO shown SELECT 'final', k, SUM(v) FROM e GROUP BY k;
  INSERT INTO shown SELECT 'sorted', id, v FROM (SELECT * FROM e ORDER BY v, id OFFSET 140 ROWS);
  INSERT INTO shown SELECT 'batch over', id, COUNT(*) OVER (PARTITION BY k) FROM e;
  INSERT INTO shown SELECT 'batch pattern', k, total FROM e MATCH_RECOGNIZE (
    PARTITION BY k ORDER BY id MEASURES SUM(A.v) AS total PATTERN (A{3}) DEFINE A AS v > 2);
END;
