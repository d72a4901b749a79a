"""The topic's label: its id, and the partition count by which its mandates were placed.

It is a message with no key in partition 0. Only the first counts, so a later one changes nothing.
"""

from contextlib import closing, suppress

from pydantic import BaseModel, Field, ValidationError

from massloop.adapters.log.kafka.brokers import Topic
from massloop.adapters.log.kafka.cursor import Cursor
from massloop.errors import UpgradeError

FORMAT = 1


class Label(BaseModel):
    massloop_log: int
    """The version of the topic's layout."""
    id: str
    partitions: int = Field(ge=1)


def read_label(topic: Topic) -> Label | None:
    with closing(Cursor(topic, [0])) as cursor:
        cursor.look_ahead()
        while cursor.lag:
            for message in cursor.read():
                with suppress(ValidationError):
                    if message.key is None:
                        return _known(topic, Label.model_validate_json(message.value or b""))
    return None


def _known(topic: Topic, label: Label) -> Label:
    if label.massloop_log > FORMAT:
        raise UpgradeError(f"the topic {topic} was made by a later release; upgrade massloop")
    return label
