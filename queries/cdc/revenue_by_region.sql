-- A join and an aggregate over two Debezium logs. Orders are amended, cancelled and deleted, and a
-- customer moves, taking an order along. Add `--batch-size 1` to see the effect of each change.
CREATE TABLE orders (
  id INT PRIMARY KEY NOT ENFORCED,
  customer INT,
  total DECIMAL(8, 2),
  status STRING
) WITH ('connector' = 'filesystem', 'path' = 'queries/cdc/orders.json', 'format' = 'debezium-json');

CREATE TABLE customers (
  id INT PRIMARY KEY NOT ENFORCED,
  name STRING,
  region STRING
) WITH ('connector' = 'filesystem', 'path' = 'queries/cdc/customers.json', 'format' = 'debezium-json');

SELECT region, COUNT(*) AS orders, SUM(total) AS revenue, MAX_BY(name, total) AS largest_order_by
FROM orders JOIN customers ON orders.customer = customers.id
WHERE status <> 'cancelled'
GROUP BY region;
