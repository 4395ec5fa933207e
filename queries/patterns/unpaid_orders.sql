-- Ordered, and not paid in ten minutes: the partial matches whose time ran out.
CREATE TABLE orders (
  order_id INT, action STRING, ts TIMESTAMP(0),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = 'queries/patterns/orders.csv', 'format' = 'csv');

SELECT order_id, due
FROM orders MATCH_RECOGNIZE (
  PARTITION BY order_id
  ORDER BY ts
  MEASURES paid.ts AS paid_at, MATCH_ROWTIME() AS due
  ONE ROW PER MATCH SHOW TIMEOUT MATCHES
  PATTERN (ordered other* paid) WITHIN INTERVAL '10' MINUTE
  DEFINE ordered AS action = 'ordered', other AS action <> 'paid', paid AS action = 'paid'
)
WHERE paid_at IS NULL;
