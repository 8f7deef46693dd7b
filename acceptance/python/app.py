"""`app.py ORDERS` stores made-up orders, and renders them as JSON and HTML.

Its time goes to the interpreter, to SQLite, and to extension modules of which two are both called `_speedups`.
"""

import hashlib
import importlib
import sqlite3
import sys
from decimal import Decimal

# They are installed only in the recipe's own environment.
jinja2 = importlib.import_module("jinja2")
simplejson = importlib.import_module("simplejson")

PAGE = "{% for order in orders %}<p>{{ order.note }}: {{ order.total }}</p>{% endfor %}"


def main(count: int) -> None:
    database = sqlite3.connect(":memory:")
    database.execute("create table orders (customer, note, cents)")
    database.execute("create index by_customer on orders (customer)")
    orders = ((n * 7919 % 500, f'<{n}> & "more" ' * 60, n * 31 % 10_000) for n in range(count))
    database.executemany("insert into orders values (?, ?, ?)", orders)
    page, digest = jinja2.Template(PAGE, autoescape=True), hashlib.sha256()
    for customer in range(500):
        rows = database.execute("select note, cents from orders where customer = ? order by cents", [customer])
        found = [{"note": note, "total": str(Decimal(cents) / 100)} for note, cents in rows]
        digest.update(page.render(orders=simplejson.loads(simplejson.dumps(found))).encode())
    print(digest.hexdigest())


if __name__ == "__main__":
    main(int(sys.argv[1]))
