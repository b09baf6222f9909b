"""What an actor reports of a shard that it has not finished."""

import pytest

from rolebias.cluster.actor import ActorSetup, ModelActor
from rolebias.engines.endpoint.served import UNKNOWN
from rolebias.exchange import Generate, Message
from rolebias.store.shards import encode_requests
from stand_in import remote, says, serving

SHARD = encode_requests([(bytes([n] * 16), Generate((Message("user", f"Hello {n}"),), 5)) for n in range(3)])


@pytest.fixture
def endpoint(monkeypatch):
    yield from serving(monkeypatch)


def test_an_endpoint_counts_each_finished_request_of_its_present_shard(endpoint):
    actor, seen = ModelActor(), []
    endpoint.reply = lambda *_: seen.append(actor.progress()) or says()
    model = remote(endpoint.url, concurrency=1)
    actor.start(ActorSetup([model], (0, SHARD), None, {}, {}, 0, UNKNOWN, replaces=False))
    for ticket in (7, 8):
        actor.answer(0, SHARD, ticket)
    assert seen == [(ticket, done) for ticket in (7, 8) for done in range(3)]
    assert actor.progress() is None
