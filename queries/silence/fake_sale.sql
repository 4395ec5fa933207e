-- A query in the order of time gives a row only when the watermark has passed it, and only a later
-- row moves the watermark. Here a sale of $0 pushes out the last real one, and the filter hides it.
--
-- The table has no connector, so it is a log in memory, and the query follows it. The log ends with
-- the script, which lets out whatever still waits. On a stream, nothing but the fake sale would.
CREATE TABLE sales (
  amount DECIMAL(9, 2),
  sold_at TIMESTAMP(3),
  WATERMARK FOR sold_at AS sold_at - INTERVAL '5' SECOND
);

SELECT sold_at, amount FROM sales WHERE amount > 0 ORDER BY sold_at;

-- The watermark is now 17:59:55, so this sale waits.
INSERT INTO sales VALUES (19.99, TIMESTAMP '2025-01-31 18:00:00');

-- This takes it to 18:00:55.
INSERT INTO sales VALUES (0, TIMESTAMP '2025-01-31 18:01:00');
