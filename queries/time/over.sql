-- Each ride beside the fares of the last ten minutes, and its driver's previous and next fare.

CREATE TABLE rides (
  driver STRING, zone STRING, fare INT, ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '1' MINUTE
) WITH ('connector' = 'filesystem', 'path' = 'queries/time/rides.csv', 'format' = 'csv');

SELECT
  driver, fare,
  SUM(fare) OVER (ORDER BY ts RANGE INTERVAL '10' MINUTE PRECEDING) AS recent_fares,
  LAG(fare) OVER own AS previous_fare,
  LEAD(fare) OVER own AS next_fare
FROM rides
WINDOW own AS (PARTITION BY driver ORDER BY ts);
