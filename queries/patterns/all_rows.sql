-- Every row of each V shape, with its variable and the lowest price so far.
CREATE TABLE prices (
  symbol STRING, price INT, ts TIMESTAMP(0),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = 'queries/patterns/prices.csv', 'format' = 'csv');

SELECT symbol, shape, part, price, lowest
FROM prices MATCH_RECOGNIZE (
  PARTITION BY symbol
  ORDER BY ts
  MEASURES MATCH_NUMBER() AS shape, CLASSIFIER() AS part, RUNNING MIN(price) AS lowest
  ALL ROWS PER MATCH
  AFTER MATCH SKIP PAST LAST ROW
  PATTERN (peak down+ up+)
  DEFINE down AS price < PREV(price), up AS price > PREV(price)
);
