-- Each driver's first ride.

CREATE TABLE rides (
  driver STRING, zone STRING, fare INT, ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '1' MINUTE
) WITH ('connector' = 'filesystem', 'path' = 'queries/time/rides.csv', 'format' = 'csv');

SELECT driver, fare, ts
FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY driver ORDER BY ts) AS place FROM rides)
WHERE place = 1;
