CREATE TABLE prices (
  symbol STRING, price INT, ts TIMESTAMP(0),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = '${QUERIES}/patterns/prices.csv', 'format' = 'csv');

CREATE TABLE logins (
  account STRING, succeeded BOOLEAN, ts TIMESTAMP(0),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = '${QUERIES}/patterns/logins.csv', 'format' = 'csv');

CREATE TABLE orders (
  order_id INT, action STRING, ts TIMESTAMP(0),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = '${QUERIES}/patterns/orders.csv', 'format' = 'csv');
