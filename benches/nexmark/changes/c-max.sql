-- The highest standing bid on each auction.
SELECT auction, MAX(price) AS highest
FROM bid
GROUP BY auction;
