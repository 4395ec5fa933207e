-- Rides with the tip that followed within five minutes, or NULL once none can come.

CREATE TABLE rides (
  driver STRING, zone STRING, fare INT, ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '1' MINUTE
) WITH ('connector' = 'filesystem', 'path' = 'queries/time/rides.csv', 'format' = 'csv');

CREATE TABLE tips (
  driver STRING, tip INT, ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '1' MINUTE
) WITH ('connector' = 'filesystem', 'path' = 'queries/time/tips.csv', 'format' = 'csv');

SELECT r.driver, r.ts, t.tip
FROM rides r
LEFT JOIN tips t ON t.driver = r.driver AND t.ts BETWEEN r.ts AND r.ts + INTERVAL '5' MINUTE
ORDER BY r.ts;
