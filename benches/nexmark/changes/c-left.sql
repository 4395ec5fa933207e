-- Each standing bid, with its auction if that still stands.
SELECT b.id, b.bidder, b.price, a.seller, a.category
FROM bid b
LEFT JOIN auction a ON a.id = b.auction;
