-- The dearest ride of every ten minutes.

CREATE TABLE rides (
  driver STRING, zone STRING, fare INT, ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '1' MINUTE
) WITH ('connector' = 'filesystem', 'path' = 'queries/time/rides.csv', 'format' = 'csv');

SELECT window_end, driver, fare
FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY fare DESC) AS place
  FROM TUMBLE(TABLE rides, DESCRIPTOR(ts), INTERVAL '10' MINUTE)
)
WHERE place = 1;
