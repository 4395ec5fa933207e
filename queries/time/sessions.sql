-- Each driver's spells of work, which end after ten minutes without a ride.

CREATE TABLE rides (
  driver STRING, zone STRING, fare INT, ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '1' MINUTE
) WITH ('connector' = 'filesystem', 'path' = 'queries/time/rides.csv', 'format' = 'csv');

SELECT driver, window_start, window_end, COUNT(*) AS rides
FROM SESSION(TABLE rides PARTITION BY driver, DESCRIPTOR(ts), INTERVAL '10' MINUTE)
GROUP BY driver, window_start, window_end;
