class OutOfStock(Exception):
    pass


class Stock:
    def __init__(self, counts):
        self._counts = dict(counts)

    def available(self, item):
        return self._counts.get(item, 0)

    def reserve(self, item, count):
        if count > self.available(item):
            raise OutOfStock(item)
        self._counts[item] -= count

    def release(self, item, count):
        self._counts[item] = self.available(item) + count
