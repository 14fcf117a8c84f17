"""Long sums in each tier: of products, of exponentials, and by segment. They know no op and no bound."""
