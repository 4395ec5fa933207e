-- Each attribute is a column of its own, so that only those that a query reads are made.
CREATE TABLE events (
  event_type INT, event_number BIGINT, event_due BIGINT, `dateTime` TIMESTAMP(3),
  `person.id` BIGINT, `person.name` STRING, `person.emailAddress` STRING,
  `person.creditCard` STRING, `person.city` STRING, `person.state` STRING, `person.extra` STRING,
  `auction.id` BIGINT, `auction.itemName` STRING, `auction.description` STRING,
  `auction.initialBid` BIGINT, `auction.reserve` BIGINT, `auction.expires` TIMESTAMP(3),
  `auction.seller` BIGINT, `auction.category` BIGINT, `auction.extra` STRING,
  `bid.auction` BIGINT, `bid.bidder` BIGINT, `bid.price` BIGINT, `bid.channel` STRING,
  `bid.url` STRING, `bid.extra` STRING,
  WATERMARK FOR `dateTime` AS `dateTime` - INTERVAL '4' SECOND
) WITH ('connector' = 'nexmark');

CREATE VIEW person (id, name, emailAddress, creditCard, city, state, `dateTime`, extra) AS
SELECT
  `person.id`, `person.name`, `person.emailAddress`, `person.creditCard`, `person.city`,
  `person.state`, `dateTime`, `person.extra`
FROM events WHERE event_type = 0;

CREATE VIEW auction (
  id, itemName, description, initialBid, reserve, `dateTime`, expires, seller, category, extra
) AS
SELECT
  `auction.id`, `auction.itemName`, `auction.description`, `auction.initialBid`, `auction.reserve`,
  `dateTime`, `auction.expires`, `auction.seller`, `auction.category`, `auction.extra`
FROM events WHERE event_type = 1;

CREATE VIEW bid (auction, bidder, price, channel, url, `dateTime`, extra) AS
SELECT `bid.auction`, `bid.bidder`, `bid.price`, `bid.channel`, `bid.url`, `dateTime`, `bid.extra`
FROM events WHERE event_type = 2;
