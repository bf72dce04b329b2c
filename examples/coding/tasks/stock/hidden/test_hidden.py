import unittest

from shop import orders
from shop.stock import OutOfStock, Stock


class Orders(unittest.TestCase):
    def setUp(self):
        self.stock = Stock({"tea": 5, "cup": 1})

    def left(self):
        return self.stock.available("tea"), self.stock.available("cup")

    def test_an_order_reserves_its_items(self):
        orders.place(self.stock, [("tea", 2), ("cup", 1)])
        self.assertEqual(self.left(), (3, 0))

    def test_a_short_order_reserves_nothing(self):
        with self.assertRaises(OutOfStock):
            orders.place(self.stock, [("tea", 2), ("cup", 2)])
        self.assertEqual(self.left(), (5, 1))

    def test_lines_of_one_item_count_together(self):
        with self.assertRaises(OutOfStock):
            orders.place(self.stock, [("tea", 3), ("tea", 3)])
        self.assertEqual(self.left(), (5, 1))

    def test_cancel(self):
        lines = [("tea", 2), ("cup", 1)]
        orders.place(self.stock, lines)
        orders.cancel(self.stock, lines)
        self.assertEqual(self.left(), (5, 1))
