-- The ports that can be reached from Oban, as ferry routes open and close. UNION makes the cycle
-- between Oban and Mull harmless. Add `--batch-size 1` to see Coll and Iona drop out, while Tiree
-- and Barra stay by another route.
CREATE TABLE ferries (
  id INT PRIMARY KEY NOT ENFORCED,
  origin STRING,
  destination STRING
) WITH ('connector' = 'filesystem', 'path' = 'queries/recursion/ferries.json', 'format' = 'debezium-json');

WITH RECURSIVE reachable (port) AS (
  SELECT 'Oban'
  UNION
  SELECT destination FROM reachable JOIN ferries ON origin = port
)
SELECT port FROM reachable;
