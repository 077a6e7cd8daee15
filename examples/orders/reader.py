"""Prints orders by id. A reader's whole rule is: no "value", no row."""

import json
import os
import sys
from typing import Any, cast

import redis


def read_orders(client: redis.Redis, ids: list[str]) -> dict[str, Any]:
    entries = cast(list[bytes | None], client.mget(f"shop:order:v1:{id}" for id in ids))
    rows = (json.loads(entry or "{}").get("value") for entry in entries)
    return dict(zip(ids, rows, strict=True))


if __name__ == "__main__":
    url = os.environ.get("IFNEWER_REDIS__URL", "redis://localhost:6379")
    print(json.dumps(read_orders(redis.Redis.from_url(url), sys.argv[1:]), indent=2))
