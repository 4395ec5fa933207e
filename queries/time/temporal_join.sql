-- Each fare at the surge that held in its zone when the ride began.

CREATE TABLE rides (
  driver STRING, zone STRING, fare INT, ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '1' MINUTE
) WITH ('connector' = 'filesystem', 'path' = 'queries/time/rides.csv', 'format' = 'csv');

CREATE TABLE surges (
  zone STRING, factor DECIMAL(2, 1), ts TIMESTAMP(3),
  PRIMARY KEY (zone) NOT ENFORCED,
  WATERMARK FOR ts AS ts - INTERVAL '1' MINUTE
) WITH ('connector' = 'filesystem', 'path' = 'queries/time/surges.csv', 'format' = 'csv');

SELECT r.driver, r.ts, r.fare * s.factor AS price
FROM rides r
JOIN surges FOR SYSTEM_TIME AS OF r.ts AS s ON s.zone = r.zone;
