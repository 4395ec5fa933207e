-- Sales in each minute. The watermark waits five seconds for rows that are out of order.
CREATE TABLE sales (
  sold_at TIMESTAMP(0),
  shop STRING,
  amount DECIMAL(8, 2),
  WATERMARK FOR sold_at AS sold_at - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = 'queries/first/sales.csv', 'format' = 'csv');

SELECT window_start, COUNT(*) AS sales, SUM(amount) AS revenue
FROM TUMBLE(TABLE sales, DESCRIPTOR(sold_at), INTERVAL '1' MINUTE)
GROUP BY window_start, window_end;
