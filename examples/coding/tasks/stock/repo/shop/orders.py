def place(stock, lines):
    """Reserves each (item, count) of an order. Raises OutOfStock if one is short."""
    for item, count in lines:
        stock.reserve(item, count)
