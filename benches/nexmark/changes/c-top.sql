-- The ten highest standing bids on each auction.
SELECT auction, id, bidder, price
FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY auction ORDER BY price DESC, id) AS place
  FROM bid
)
WHERE place <= 10;
