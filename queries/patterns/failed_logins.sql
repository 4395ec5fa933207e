-- Three or more failed logins and then a success, all in less than a minute.
CREATE TABLE logins (
  account STRING, succeeded BOOLEAN, ts TIMESTAMP(0),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = 'queries/patterns/logins.csv', 'format' = 'csv');

SELECT *
FROM logins MATCH_RECOGNIZE (
  PARTITION BY account
  ORDER BY ts
  MEASURES COUNT(failure.*) AS failures, MATCH_ROWTIME() AS entered
  AFTER MATCH SKIP PAST LAST ROW
  PATTERN (failure{3,} success) WITHIN INTERVAL '1' MINUTE
  DEFINE failure AS NOT succeeded, success AS succeeded
);
