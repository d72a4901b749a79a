"""What a stranger, or one service with its own key, can put on the trial's topic.

Each function gives messages as (key, value, partition). But for rubbish, they are aimed at an
attempt that is in hand, so that little but the signature stands between them and the state.
"""

from contextlib import closing

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from kafka import KafkaProducer

from massloop.adapters.keys import read_private_key
from massloop.adapters.log.port import MAX_RECORD_BYTES
from massloop.adapters.rpc.transport import now_ms
from massloop.state.events import sign, with_payload
from massloop.v1 import events_pb2 as events
from massloop.v1.governance_pb2 import MandateRevoked


def rubbish(random, held, accepted, keys):
    key = held.mandate.encode()
    return [
        (key, random.randbytes(random.randrange(1, 2_000)), None),
        (key, b"", None),
        (key, None, None),
        (key, random.randbytes(MAX_RECORD_BYTES + 1), None),
        (None, b'{"massloop_log":1,"id":"another","partitions":3}', 0),
        (b"\xff" + random.randbytes(8), random.randbytes(100), None),
        (random.randbytes(32).hex().encode(), random.choice(accepted), None),
        *((key, b"in every partition", partition) for partition in range(8)),
    ]


def wrong_key(random, held, accepted, keys):
    stranger = Ed25519PrivateKey.from_private_bytes(random.randbytes(32))
    return [_message(held, sign(event, stranger)) for event in _harmful(held)]


def wrong_role(random, held, accepted, keys):
    """A service signs what is not its own to say: in the other's name, and in its own."""
    service = random.choice(sorted({"executor", "evaluator", "trainer"} - {held.service}))
    key, messages = read_private_key(keys / service / f"{service}.key"), []
    for event in _harmful(held):
        messages.append(_message(held, sign(event, key)))
        event.emitter = service
        messages.append(_message(held, sign(event, key)))
    return messages


def replayed(random, held, accepted, keys):
    records = [accepted[0], *random.choices(accepted, k=10), *accepted[-10:]]
    return [_message(held, record) for record in records]


def altered(random, held, accepted, keys):
    messages = []
    for record in (*random.choices(accepted, k=5), *accepted[-5:]):
        place = random.randrange(len(record))
        flipped = record[:place] + bytes([record[place] ^ 1 << random.randrange(8)])
        # A field that the envelope does not have leaves the signature good.
        changed = (flipped + record[place + 1 :], record[:place], record + b"\x78\x01")
        messages += [_message(held, each) for each in changed]
    return messages


def send(deployment, messages):
    options = {"bootstrap_servers": deployment.broker.address, "acks": "all"}
    with closing(KafkaProducer(**options)) as producer:
        for key, value, partition in messages:
            producer.send(deployment.topic, key=key, value=value, partition=partition).get(60)


def _message(held, record):
    return held.mandate.encode(), record, None


def _harmful(held):
    """Each would be accepted with the right key, and would stop the run or cost it an attempt."""

    def event(emitter, payload, **header):
        common = {"mandate": held.mandate, "emitter": emitter, "time_ms": now_ms()}
        return with_payload(events.Event(**common, **header), payload)

    own = {"run": held.run, "generation": held.generation}
    attempt = events.Attempt(work=held.work, number=held.attempt, step=99, input_tokens=10**6)
    failed = events.WorkFailed(failure=events.FAILURE_FATAL, detail="forged")
    lost = events.WorkAbandoned(work=held.work, attempt=held.attempt, fault=True)
    return [
        event(held.service, failed, cause=held.cause, attempt=attempt, **own),
        event("controller", lost, cause=held.cause, **own),
        event("controller", events.RunCancelled(operator="forged"), **own),
        event("principal", MandateRevoked(), cause=1),
    ]
