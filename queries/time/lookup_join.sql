-- Zone names looked up by processing time. The table is read to its end before the first ride.

CREATE TABLE rides (
  driver STRING, zone STRING, fare INT, ts TIMESTAMP(3),
  seen AS PROCTIME()
) WITH ('connector' = 'filesystem', 'path' = 'queries/time/rides.csv', 'format' = 'csv');

CREATE TABLE zones (
  zone STRING, name STRING
) WITH ('connector' = 'filesystem', 'path' = 'queries/time/zones.csv', 'format' = 'csv');

SELECT r.driver, z.name
FROM rides r
JOIN zones FOR SYSTEM_TIME AS OF r.seen AS z ON z.zone = r.zone;
