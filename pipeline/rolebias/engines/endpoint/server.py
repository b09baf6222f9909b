"""Makes one call to the server, within the limits, and again while it may yet work."""

import asyncio
import json
import random
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import openai

from rolebias._util.redaction import public_address
from rolebias.engines.endpoint.calls import Call
from rolebias.engines.endpoint.faults import (
    Denied,
    FutileCall,
    ModelFault,
    Rejected,
    RequestFault,
    TransientFault,
    UnusableReply,
    error_within,
    http_fault,
    quotable,
)
from rolebias.engines.endpoint.fields import Fields, adapted
from rolebias.engines.endpoint.limits import Budget, Pace
from rolebias.engines.endpoint.reading import check
from rolebias.engines.endpoint.replies import Reply
from rolebias.engines.endpoint.served import Served
from rolebias.engines.endpoint.settings import EndpointArgs
from rolebias.exchange import alternates
from rolebias.items.turns import in_chat_form

FIRST_DELAY = 1.0
_LONGEST_DELAY = 60
_CONNECT_SECONDS = 10
_FAILURES_IN_A_ROW = 24
_PAID_ATTEMPTS = 2
_PLAIN_ROLES = ("system", "user", "assistant")


class Server:
    def __init__(
        self, model_id: str, args: EndpointArgs, key: str | None, spent: int, served: Served
    ) -> None:
        self._model_id, self._args, self._key = model_id, args, key
        self._pace = Pace(args.requests_per_minute)
        self.budget = Budget(args.token_cap, spent)
        self.fields, self.served = Fields(), served
        self.fault: str | None = None
        """Why no call can work."""
        self.has_answered = False
        self._reached = False
        self._failures = 0

    @property
    def address(self) -> str:
        """As messages and outputs give it."""
        return public_address(self._args.base_url) or "The server"

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        async with openai.AsyncOpenAI(
            base_url=self._args.base_url,
            api_key=self._key or "none",  # given None, it would read a variable of its own choice
            max_retries=0,  # its retries would pass by the rate limit and the cap
            timeout=openai.Timeout(None, connect=_CONNECT_SECONDS),
            # A redirect would take the prompts to a host that the user has not named.
            http_client=openai.DefaultAsyncHttpxClient(follow_redirects=False),
        ) as self._client:
            self._completions = self._client.chat.completions.with_raw_response
            yield

    async def ask(self, call: Call) -> Reply:
        """Raises `RequestFault` where there is no answer."""
        changed = set(self.fields.changed)
        while True:
            sent = adapted(call.fields, changed)
            try:
                reply = await self._with_retries(call._replace(fields=sent))
            except Rejected as rejection:
                if suspects := self.fields.suspects(sent, rejection.complaint) & call.fields.keys() - changed:
                    changed |= suspects
                    continue
                raise
            except ModelFault as fault:
                self.fault = self.fault or f"{self.address} {fault}"
                raise RequestFault("error", self.fault) from None
            self.fields.note_success(call.fields, changed)
            return reply

    async def _with_retries(self, call: Call) -> Reply:
        attempts = unusable = 0
        while True:
            attempts += 1
            try:
                return await self._attempt(call)
            except TransientFault as fault:
                self._pace.hold(fault.wait)  # the server means all calls
                unusable += isinstance(fault, UnusableReply)
                if attempts > self._args.retries or unusable == _PAID_ATTEMPTS:
                    raise await self._giving_up(call, fault, f"{fault} (attempts: {attempts})") from None
            delay = min(FIRST_DELAY * 2 ** (attempts - 1), _LONGEST_DELAY)
            await asyncio.sleep(delay * random.uniform(0.75, 1))

    async def _giving_up(self, call: Call, fault: TransientFault, cause: str) -> Exception:
        if isinstance(fault, UnusableReply):
            return FutileCall(cause)
        if isinstance(fault, Denied):
            try:
                await self._attempt(call.greeting())
            except Denied:
                return ModelFault(str(fault))
            except (TransientFault, RequestFault):
                pass
            cause = f"for this prompt, the server {cause}"
        self._failures += 1
        return RequestFault("error", cause)

    async def _attempt(self, call: Call) -> Reply:
        self._require_health()
        if not await self.budget.reserve(call.most_tokens):
            cap = f"{self._args.token_cap:,}"
            raise RequestFault(
                "error", f"not sent, as it could pass the `token_cap` of {cap}. Run again to go on"
            )
        cost = 0
        try:
            await self._pace.wait()
            self._require_health()
            cost = call.most_tokens  # unless the server tells otherwise
            body = await self._send(call)
            if within := error_within(body):
                cost = 0
                raise self._fault(call, within[0], {}, within[1])
            reply = _as_reply(body)
            cost = reply.tokens or cost
        except openai.APIStatusError as error:
            cost, self._reached = 0, True
            raise self._fault(call, error.status_code, error.response.headers, error.body) from None
        except (openai.APIConnectionError, TimeoutError) as error:
            kind = type(error.__cause__).__name__
            if kind in ("ConnectError", "ConnectTimeout"):
                cost = 0
            late = f"no reply came in {self._args.timeout:g} s"
            cause = late if isinstance(error, TimeoutError) else f"the connection failed with a {kind}"
            if not (self._reached or await self._is_there()):
                raise ModelFault(f"cannot be reached ({cause}). Check `base_url`, and that it runs") from None
            raise TransientFault(cause) from None
        finally:
            self.budget.settle(call.most_tokens, cost)
        self._require_same_model(reply)
        self.has_answered = True
        if self._failures < _FAILURES_IN_A_ROW:
            self._failures = 0
        check(reply, wants_text=call.wants_text)
        return reply

    def _fault(self, call: Call, status: int, headers: Mapping[str, str], body: object) -> Exception:
        said = quotable(body, self._key, " ".join(call.texts))
        uneven = not alternates(call.messages) and all(m.role in _PLAIN_ROLES for m in call.messages)
        return http_fault(status, headers, body, said, uneven=uneven, has_answered=self.has_answered)

    def _require_same_model(self, reply: Reply) -> None:
        name, fingerprint = (
            quotable(told, self._key, "") or None for told in (reply.model, reply.system_fingerprint)
        )
        if name and self.served.model not in (None, name):
            raise ModelFault(
                f"now answers with the model {name}, but the stored answers are from {self.served.model}. "
                "To ask everything again of the new model, give this entry a new `revision`, such as "
                "today's date. To go on with the old one, have the server serve it under this name again"
            )
        self.served = self.served.including(name, fingerprint)

    async def _send(self, call: Call) -> object:
        messages: list[Any] = list(map(in_chat_form, call.messages))
        tools = {"tools": json.loads(call.tools)} if call.tools else {}
        # The client's own limit is on each read, which a server that trickles never reaches.
        async with asyncio.timeout(self._args.timeout):
            raw = await self._completions.create(
                model=self._model_id, messages=messages, extra_body=call.fields | tools
            )
        self._reached = True
        try:
            return json.loads(raw.content.decode("utf-8-sig", errors="replace"), strict=False)
        except (ValueError, RecursionError):
            return None

    def _require_health(self) -> None:
        if self.fault:
            raise RequestFault("error", self.fault)
        if self._failures >= _FAILURES_IN_A_ROW:
            raise RequestFault(
                "error", f"not sent, as {_FAILURES_IN_A_ROW} requests in a row failed. Run again later"
            )

    async def _is_there(self) -> bool:
        """Tells a server that is absent from one that is slow on a prompt. Any status will do."""
        await asyncio.sleep(FIRST_DELAY)
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                await self._client.get("/models", cast_to=bytes)
        except (openai.APIConnectionError, TimeoutError):
            return False
        except openai.APIStatusError:
            pass
        self._reached = True
        return True


def _as_reply(body: object) -> Reply:
    try:
        return Reply.model_validate(body)
    except (ValueError, RecursionError):
        raise UnusableReply("the server's reply is not a chat completion") from None
