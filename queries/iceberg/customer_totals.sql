-- Appends orders to a table of Iceberg that is partitioned by day, and keeps each customer's total in another.
-- The warehouse is a local folder. From the repository's root: plimsoll run queries/iceberg/customer_totals.sql

CREATE CATALOG lake WITH ('type' = 'iceberg', 'catalog-type' = 'hadoop', 'warehouse' = 'target/lake');
USE CATALOG lake;

DROP TABLE IF EXISTS orders;
DROP TABLE IF EXISTS totals;
CREATE TABLE orders (customer STRING NOT NULL, amount DECIMAL(9, 2), placed TIMESTAMP(3))
WITH ('partitioning' = 'day(placed)');
CREATE TABLE totals (customer STRING PRIMARY KEY NOT ENFORCED, total DECIMAL(38, 2));

INSERT INTO orders VALUES
  ('c1', 12.50, TIMESTAMP '2025-01-30 09:00:00'),
  ('c2', 8.00, TIMESTAMP '2025-01-31 10:30:00');
INSERT INTO totals SELECT customer, SUM(amount) FROM orders GROUP BY customer;

-- The second insert into `totals` replaces the rows of its keys.
INSERT INTO orders VALUES ('c1', 7.25, TIMESTAMP '2025-01-31 18:45:00');
INSERT INTO totals SELECT customer, SUM(amount) FROM orders GROUP BY customer;

SET 'execution.runtime-mode' = 'batch';
SELECT * FROM totals ORDER BY customer;
