-- A V shape: a price falls, then rises. The top of one V may start the next.
CREATE TABLE prices (
  symbol STRING, price INT, ts TIMESTAMP(0),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = 'queries/patterns/prices.csv', 'format' = 'csv');

SELECT *
FROM prices MATCH_RECOGNIZE (
  PARTITION BY symbol
  ORDER BY ts
  MEASURES peak.price AS opened, LAST(down.price) AS bottom, LAST(up.price) AS closed
  AFTER MATCH SKIP TO LAST up
  PATTERN (peak down+ up+)
  DEFINE down AS price < PREV(price), up AS price > PREV(price)
);
