"""Quix Streams with its own Redis sink, which can SET but not DEL. Takes a job as JSON."""

import json
import sys
from typing import Any
from urllib.parse import urlparse

import orjson
from quixstreams import Application
from quixstreams.sinks.community.redis import RedisSink


def main() -> None:
    job = json.loads(sys.argv[1])
    prefix: str = job["key_prefix"]
    redis = urlparse(job["redis_url"])

    def redis_key(_kafka_key: bytes, row: dict[str, Any]) -> str:
        return f"{prefix}{row['id']}"

    def after(value: dict[str, Any]) -> Any:
        return value.get("payload", value)["after"]

    app = Application(
        broker_address=job["brokers"],
        consumer_group=job["group"],
        auto_offset_reset="earliest",
        auto_create_topics=False,
        # The sink writes at each checkpoint, so these two set the size of a batch.
        commit_every=5000,
        commit_interval=0.5,
        # The copies share out the partitions at their next heartbeat.
        consumer_extra_config={**job["fetch_tuning"], "heartbeat.interval.ms": 100},
        loglevel="WARNING",
    )
    sink = RedisSink(
        host=str(redis.hostname),
        port=redis.port or 6379,
        db=0,
        key_serializer=redis_key,
        value_serializer=orjson.dumps,
    )
    topic = app.topic(job["topic"], value_deserializer="json")
    app.dataframe(topic).apply(after).sink(sink)
    app.run()


if __name__ == "__main__":
    main()
