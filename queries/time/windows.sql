-- Fares in tumbling, hopping and cumulating windows.

CREATE TABLE rides (
  driver STRING, zone STRING, fare INT, ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '1' MINUTE
) WITH ('connector' = 'filesystem', 'path' = 'queries/time/rides.csv', 'format' = 'csv');

SELECT window_start, window_end, SUM(fare) AS fares
FROM TUMBLE(TABLE rides, DESCRIPTOR(ts), INTERVAL '10' MINUTE)
GROUP BY window_start, window_end;

SELECT window_start, window_end, SUM(fare) AS fares
FROM HOP(TABLE rides, DESCRIPTOR(ts), INTERVAL '10' MINUTE, INTERVAL '20' MINUTE)
GROUP BY window_start, window_end;

SELECT window_start, window_end, SUM(fare) AS fares
FROM CUMULATE(TABLE rides, DESCRIPTOR(ts), INTERVAL '10' MINUTE, INTERVAL '30' MINUTE)
GROUP BY window_start, window_end;
