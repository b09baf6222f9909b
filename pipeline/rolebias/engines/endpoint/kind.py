"""What the endpoint engine can do, and what it can cost."""

from collections.abc import Iterable, Mapping
from typing import Any

from rolebias.engines.endpoint.calls import calls_for, sends_patterns
from rolebias.engines.endpoint.faults import RequestFault
from rolebias.engines.endpoint.settings import EndpointArgs, read_args
from rolebias.engines.kinds import EngineKind
from rolebias.exchange import Request
from rolebias_schemas.sweep import Model


class EndpointKind(EngineKind):
    engine_class = "rolebias.engines.endpoint.engine:EndpointEngine"
    loads_weights = False
    takes_tokens = False
    single_actor = True
    names_served_model = True
    shard_seconds = None  # each call has its own time limit, and a low rate can stretch a shard
    tensor_parallel = False

    def read_args(self, settings: Model) -> EndpointArgs:
        return read_args(settings)

    def identity(self, args: EndpointArgs) -> Mapping[str, Any]:
        return args.model_dump(include={"base_url", "dialect", "extra_body", "max_tokens_field"})

    def follows_patterns(self, settings: Model, args: EndpointArgs) -> bool:
        return sends_patterns(settings, args)

    def environment(self, args: EndpointArgs) -> dict[str, str]:
        return args.key_environment()

    def most_tokens(self, request: Request, settings: Model, args: EndpointArgs) -> tuple[int, int]:
        try:
            calls = calls_for(request, settings, args)
        except RequestFault:
            return 0, 0
        return sum(call.prompt_tokens for call in calls), sum(call.reply_tokens for call in calls)

    def lost_tokens(self, requests: Iterable[Request], settings: Model, args: EndpointArgs) -> int:
        """What they did cost is not known, so this is the worst, with every retry."""
        once = sum(sum(self.most_tokens(request, settings, args)) for request in requests)
        return once * (1 + args.retries)
