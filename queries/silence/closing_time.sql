-- The shop closes, and no sale comes to end its last minute. Run this, and type:
--
--   19.99,2025-01-31 17:59:57
--
-- After 2 seconds of silence the watermark moves on with the clock, and 3 seconds later it closes the
-- window. Without 'scan.watermark.advance-after', the window stays open, and a warning says why.
CREATE TABLE sales (
  amount DECIMAL(9, 2),
  sold_at TIMESTAMP(3),
  WATERMARK FOR sold_at AS sold_at
) WITH ('connector' = 'stdin', 'format' = 'csv', 'scan.watermark.advance-after' = '2 s');

SELECT window_start, SUM(amount) AS revenue
FROM TUMBLE(TABLE sales, DESCRIPTOR(sold_at), INTERVAL '1' MINUTE)
GROUP BY window_start, window_end;
