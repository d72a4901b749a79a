"""From an address to an event log."""

import os
import re
from pathlib import Path

from massloop.adapters.log.port import EventLog, Use
from massloop.adapters.log.sqlite.log import SqliteLog
from massloop.errors import InputError

_BROKER = r"(?:[\w.-]+|\[[0-9A-Fa-f:]+\]):\d{1,5}"
_KAFKA = re.compile(rf"kafka://({_BROKER}(?:,{_BROKER})*)/([\w.-]{{1,249}})", re.ASCII)
KAFKA_SECONDS = 20.0
"""A broker that is silent for so long is down."""


def open_log(address: str, use: Use = "own") -> EventLog:
    """Opens `kafka://host:port[,host:port]/topic`, or the SQLite file at a path."""
    if match := _KAFKA.fullmatch(address):
        # kafka-python is slow to import.
        from massloop.adapters.log.kafka.brokers import Topic
        from massloop.adapters.log.kafka.log import KafkaLog
        from massloop.adapters.log.kafka.settings import KafkaSettings

        brokers = match[1].split(",")
        if all(0 < int(broker.rpartition(":")[2]) < 1 << 16 for broker in brokers):
            return KafkaLog(
                Topic(brokers, match[2], KafkaSettings.read(os.environ), KAFKA_SECONDS), use
            )
    # A bare HOST:PORT would otherwise give each process a SQLite file of that name.
    if not address.startswith("/"):
        # The address is not repeated, as a wrong one may hold a password.
        raise InputError(
            "MASSLOOP_LOG must be kafka://HOST:PORT[,HOST:PORT]/TOPIC or a file's absolute path"
        )
    return SqliteLog(Path(address))
