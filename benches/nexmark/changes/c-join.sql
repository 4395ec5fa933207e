-- Each standing bid, with its auction.
SELECT b.id, b.bidder, b.price, a.seller, a.category
FROM bid b
JOIN auction a ON a.id = b.auction;
