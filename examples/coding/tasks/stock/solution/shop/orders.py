from shop.stock import OutOfStock


def place(stock, lines):
    """Reserves each (item, count) of an order or, if one is short, none. Then it raises OutOfStock."""
    reserved = []
    try:
        for item, count in lines:
            stock.reserve(item, count)
            reserved.append((item, count))
    except OutOfStock:
        cancel(stock, reserved)
        raise


def cancel(stock, lines):
    for item, count in lines:
        stock.release(item, count)
