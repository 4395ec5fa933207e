-- Two rides of the first window come late. One is within the allowance and counts; the other is
-- dropped with a warning. With --batch-size 1 the window fires on time, and is then revised.

SET 'table.exec.emit.allow-lateness' = '5 min';

CREATE TABLE rides (
  driver STRING, zone STRING, fare INT, ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '1' MINUTE
) WITH ('connector' = 'filesystem', 'path' = 'queries/time/delayed.csv', 'format' = 'csv');

SELECT window_end, SUM(fare) AS fares
FROM TUMBLE(TABLE rides, DESCRIPTOR(ts), INTERVAL '10' MINUTE)
GROUP BY window_start, window_end;
