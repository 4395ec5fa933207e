-- Rides and tips of one driver in the same ten minutes.

CREATE TABLE rides (
  driver STRING, zone STRING, fare INT, ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '1' MINUTE
) WITH ('connector' = 'filesystem', 'path' = 'queries/time/rides.csv', 'format' = 'csv');

CREATE TABLE tips (
  driver STRING, tip INT, ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '1' MINUTE
) WITH ('connector' = 'filesystem', 'path' = 'queries/time/tips.csv', 'format' = 'csv');

SELECT r.window_end, r.driver, r.fare, t.tip
FROM (SELECT * FROM TUMBLE(TABLE rides, DESCRIPTOR(ts), INTERVAL '10' MINUTE)) r
JOIN (SELECT * FROM TUMBLE(TABLE tips, DESCRIPTOR(ts), INTERVAL '10' MINUTE)) t
  ON r.driver = t.driver AND r.window_start = t.window_start AND r.window_end = t.window_end;
