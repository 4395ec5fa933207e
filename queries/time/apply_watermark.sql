-- A table without a watermark gets a time attribute in the query, for windows of a calendar month.

CREATE TABLE rides (
  driver STRING, zone STRING, fare INT, ts TIMESTAMP(3)
) WITH ('connector' = 'filesystem', 'path' = 'queries/time/rides.csv', 'format' = 'csv');

CREATE VIEW timed AS
SELECT * FROM APPLY_WATERMARK(TABLE rides, DESCRIPTOR(ts), ts - INTERVAL '1' MINUTE);

SELECT window_start, window_end, SUM(fare) AS fares
FROM TUMBLE(TABLE timed, DESCRIPTOR(ts), INTERVAL '1' MONTH)
GROUP BY window_start, window_end;
