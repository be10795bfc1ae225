"""The agents of a small shop, one for each argument. What changes something is written to `log`."""

import json
import sys

CUSTOMERS = [
    {"id": "c1", "city": "Lisbon", "email": "c1@example.com", "tier": "gold"},
    {"id": "c2", "city": "Oslo", "email": "c2@example.com", "tier": "basic"},
    {"id": "c3", "city": "Kyoto", "email": "c3@example.com", "tier": "gold"},
]
ORDERS = {
    "c1": [
        {"order": "o1", "sku": "kettle", "euros": 40},
        {"order": "o2", "sku": "mug", "euros": 12},
    ],
    "c2": [],
    "c3": [{"order": "o3", "sku": "teapot", "euros": 75}],
}
STOCK = {"kettle": 3, "mug": 120, "teapot": 0}
RATES = {"USD": 1.25, "JPY": 160, "NOK": 11.5}
WEATHER = {"Lisbon": (21, False), "Oslo": (-3, False), "Kyoto": (14, True)}


def log(line):
    with open("log", "a") as file:
        print(line, file=file)
    return line


def weather(city):
    celsius, rain = WEATHER[city]
    return {"city": city, "celsius": celsius, "rain": rain}


def ledger(page):
    pages = [[5, 10], [20], [7, 8]]
    return {"page": page, "entries": pages[page - 1], "last": page == len(pages)}


AGENTS = {
    "customers": lambda: CUSTOMERS,
    "orders": lambda customer: ORDERS[customer],
    "stock": lambda sku: {"sku": sku, "units": STOCK[sku]},
    "convert": lambda euros, currency: euros * RATES[currency],
    "weather": weather,
    "ledger": ledger,
    "courier_a": lambda city: sys.exit("the service is down"),
    "courier_b": lambda city: {"days": len(city)},
    "audit": lambda: {"zx": [{"finding": "two refunds lack a receipt"}]},
    "archive": lambda name, document: log(f"archive {name} {json.dumps(document)}"),
    "mail": lambda to, text: log(f"mail {to} {text}"),
    "reserve": lambda sku, units: {"reservation": log(f"reserve {sku} {units}").replace(" ", "-")},
    "release": lambda reservation: log(f"release {reservation}"),
    "charge": lambda customer, euros: (
        log(f"charge {customer} {euros}") if euros < 500 else sys.exit("declined")
    ),
}

json.dump(AGENTS[sys.argv[1]](**json.load(sys.stdin)), sys.stdout)
