CREATE TABLE sales (
  sold_at TIMESTAMP(0), shop STRING, amount DECIMAL(8, 2), ts AS sold_at, item AS 'tea', qty AS 1,
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = '${QUERIES}/first/sales.csv', 'format' = 'csv');
