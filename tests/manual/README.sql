CREATE TABLE sales (
  sold_at TIMESTAMP(0), shop STRING, amount DECIMAL(8, 2),
  WATERMARK FOR sold_at AS sold_at - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = '${QUERIES}/first/sales.csv', 'format' = 'csv');
