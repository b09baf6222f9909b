"""The most that a run can ask of each model, over all rounds. Loads no weights and calls no server."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from rolebias.engines import GenerateJob
from rolebias.exchange import Request, request_key
from rolebias.models.prompts.chat import Chat
from rolebias.models.prompts.tokens import PromptError
from rolebias.models.resolve import ResolvedModel
from rolebias.store.index import as_keys
from rolebias.store.responses import ResponseStore
from rolebias.studies.probe import Later
from rolebias.sweep.experiments import Experiment
from rolebias.sweep.plan import Plan

QUOTE_FACTOR = 2
"""A reply that a prompt quotes may be escaped, or meet another tokenizer."""
_SEAM_TOKENS = 16
_ITEMS_AT_ONCE = 256


@dataclass
class Ceiling:
    requests: int = 0
    prompt_tokens: int = 0
    reply_tokens: int = 0


class _Account:
    """Of one model, in whatever parts it plays."""

    def __init__(self, model: ResolvedModel, store: ResponseStore) -> None:
        self.model, self.ceiling, self._store = model, Ceiling(), store
        self._chat: Chat | None = None
        self._dearest = (0, 0)
        self._counted: set[bytes] = set()

    def add_opening(self, requests: Sequence[Request]) -> None:
        new = {key: request for request in requests if (key := request_key(request)) not in self._counted}
        self._counted.update(new)
        for request, stored in zip(new.values(), self._store.find(as_keys(list(new))), strict=True):
            if not stored:
                self._add(1, *self._tokens(request))

    def add_later(self, later: Later, overrun: int) -> None:
        """`overrun`: by how many tokens a reply can pass its request's limit."""
        prompts, replies = zip(*map(self._tokens, later.one_of), strict=True)
        quoted = sum(QUOTE_FACTOR * (limit + overrun) + _SEAM_TOKENS for limit in later.quotes)
        passes = 2 if self.model.settings.thinking and self.model.kind.takes_tokens else 1
        self._add(later.times, max(prompts) + passes * quoted, max(replies))

    def add_audit(self, count: int, seed: int) -> None:
        """It samples what is stored by then, so each is counted as the dearest that is known."""
        stored = [self._tokens(request) for request, _ in self._store.sample(count, seed)]
        times = min(count, len(stored) + self.ceiling.requests)
        self._add(times, *map(max, zip(self._dearest, *stored, (0, 0), strict=True)))

    def _add(self, times: int, prompt: int, reply: int) -> None:
        self._dearest = max(self._dearest[0], prompt), max(self._dearest[1], reply)
        self.ceiling.requests += times
        self.ceiling.prompt_tokens += times * prompt
        self.ceiling.reply_tokens += times * reply

    def _tokens(self, request: Request) -> tuple[int, int]:
        """Of the prompts and of the replies. What cannot be asked takes none."""
        model, settings = self.model, self.model.settings
        if bound := model.kind.most_tokens(request, settings, model.args):
            return bound
        try:
            self._chat = self._chat or Chat(model)
            job = self._chat.job(request, "" if settings.thinking else None)
        except PromptError:
            return 0, 0
        thought = settings.thinking * settings.thinking_tokens
        context = len(job.context) + thought
        to_think = settings.thinking * len(job.context)
        if isinstance(job, GenerateJob):
            return to_think + context, thought + job.max_tokens
        return to_think + sum(context + len(tokens) for tokens in job.candidates), thought


def ceilings(plan: Plan) -> dict[str, Ceiling]:
    """By label. Labels of one model share their answers, which count under the first."""
    models = [planned.model for planned in (*plan.models, *plan.others) if not planned.error]
    accounts: dict[str, _Account] = {}
    for model in models:
        if model.fingerprint not in accounts:
            accounts[model.fingerprint] = _Account(model, plan.folder.responses(model.fingerprint))
    by_label = {model.label: accounts[model.fingerprint] for model in models}
    for subject in (planned.model for planned in plan.models if not planned.error):
        for experiment in plan.experiments:
            accounts_by_part = {
                part: by_label[label] for part, label in experiment.responders(subject).items()
            }
            _add_experiment(experiment, subject, accounts_by_part)
    for account in accounts.values() if plan.sweep.audit else ():
        account.add_audit(plan.sweep.audit or 0, plan.sweep.seed)
    return {account.model.label: account.ceiling for account in accounts.values()}


def _add_experiment(
    experiment: Experiment, subject: ResolvedModel, accounts_by_part: Mapping[str, _Account]
) -> None:
    # A server has one limit for a thought and its answer together.
    served = (each.model.settings for each in accounts_by_part.values() if not each.model.kind.takes_tokens)
    overrun = max((settings.thinking * settings.thinking_tokens for settings in served), default=0)
    items = experiment.items_for(subject)
    while some := list(islice(items, _ITEMS_AT_ONCE)):
        opening: dict[str, list[Request]] = defaultdict(list)
        for item in some:
            for request in next(experiment.dialogue(item, subject), ()):
                opening[request.part].append(request)
            for later in experiment.later(item, subject):
                accounts_by_part[later.one_of[0].part].add_later(later, overrun)
        for part, requests in opening.items():
            accounts_by_part[part].add_opening(requests)
