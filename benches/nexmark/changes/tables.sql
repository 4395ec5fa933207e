-- The change streams that compare.py writes.

CREATE TABLE auction (id BIGINT, seller BIGINT, category BIGINT, PRIMARY KEY (id) NOT ENFORCED)
WITH ('connector' = 'filesystem', 'path' = 'auction_changes', 'format' = 'debezium-json');

CREATE TABLE bid (id BIGINT, auction BIGINT, bidder BIGINT, price BIGINT, PRIMARY KEY (id) NOT ENFORCED)
WITH ('connector' = 'filesystem', 'path' = 'bid_changes', 'format' = 'debezium-json');
