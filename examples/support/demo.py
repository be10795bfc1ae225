"""Starts the stand-in shop and the web backend, and writes skep's variables to a file."""

from __future__ import annotations

import argparse
import os
import secrets
import threading

from backend import Backend
from shop import Shop


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--skep", default="http://127.0.0.1:7537", help="where `skep serve` listens")
    add("--port", type=int, default=8000, help="of the page; 0 takes a free one")
    add("--settles-after", type=float, default=5, help="seconds until a refund is paid")
    add("--follow-up-after", default="3d", help="such as 20s")
    add("--env-file", default="demo.env", help="where to write the variables")
    args = parser.parse_args()

    token, secret = secrets.token_hex(16), secrets.token_hex(16)
    shop = Shop(f"{args.skep}/v1/webhooks/support/payments", secret, args.settles_after)
    backend = Backend(args.port, args.skep, token, args.follow_up_after)
    os.umask(0o077)
    with open(args.env_file, "w") as file:
        print(f"SHOP_URL=http://127.0.0.1:{shop.server_port}", file=file)
        print(f"SKEP_TOKEN={token}\nPAYMENTS_SECRET={secret}", file=file)
    threading.Thread(target=shop.serve_forever, daemon=True).start()
    print(f"Run `skep serve --env-file {args.env_file}`, and open:")
    print(f"http://127.0.0.1:{backend.server_port}", flush=True)
    backend.serve_forever()


if __name__ == "__main__":
    main()
