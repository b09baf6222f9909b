"""Makes one call to the server, within the limits, and again while it may yet work."""

import asyncio
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import openai
from pydantic import ValidationError

from rolebias.engines.endpoint.calls import Call
from rolebias.engines.endpoint.faults import Fatal, Final, Passing, http_fault, quotable
from rolebias.engines.endpoint.limits import Budget, Pace
from rolebias.engines.endpoint.reading import check
from rolebias.engines.endpoint.replies import Reply
from rolebias.engines.endpoint.settings import EndpointArgs
from rolebias.prompts.roles import alternates

FIRST_DELAY = 1.0
_LONGEST_DELAY = 60
_CONNECT_SECONDS = 10
_FAILURES_IN_A_ROW = 24


class Server:
    def __init__(self, model_id: str, args: EndpointArgs, key: str | None, spent: int) -> None:
        self._model_id, self._args, self._key = model_id, args, key
        self._pace = Pace(args.requests_per_minute)
        self.budget = Budget(args.token_cap, spent)
        self.fault: str | None = None
        """Why no call can work."""
        self.has_answered = False
        self._reached = False
        self._failures = 0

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
        """Raises `Final` where there is no answer."""
        attempts = 0
        while True:
            attempts += 1
            try:
                return await self._attempt(call)
            except Fatal as fault:
                self.fault = self.fault or f"{self._args.base_url} {fault}"
                raise Final("error", self.fault) from None
            except Passing as fault:
                self._pace.hold(fault.wait)  # the server means all calls
                if attempts > self._args.retries:
                    self._failures += fault.outage
                    raise Final("error", f"{fault} (attempts: {attempts})") from None
            delay = min(FIRST_DELAY * 2 ** (attempts - 1), _LONGEST_DELAY)
            await asyncio.sleep(delay * random.uniform(0.75, 1))

    async def _attempt(self, call: Call) -> Reply:
        self._require_health()
        if not await self.budget.reserve(call.most_tokens):
            cap = f"{self._args.token_cap:,}"
            raise Final("error", f"not sent, as it could pass the `token_cap` of {cap}. Run again to go on")
        cost = 0
        try:
            await self._pace.wait()
            self._require_health()
            cost = call.most_tokens  # unless the server tells otherwise
            reply = await self._send(call)
            cost = reply.tokens or cost
        except openai.APIStatusError as error:
            cost, self._reached = 0, True
            said = quotable(error.body, self._key, " ".join(content for _, content in call.messages))
            uneven = not alternates(call.messages)
            raise http_fault(error.status_code, error.response.headers, error.body, said, uneven) from None
        except (openai.APIConnectionError, TimeoutError) as error:
            kind = type(error.__cause__).__name__
            if kind in ("ConnectError", "ConnectTimeout"):
                cost = 0
            late = f"no reply came in {self._args.timeout:g} s"
            cause = late if isinstance(error, TimeoutError) else f"the connection failed with a {kind}"
            if not (self._reached or await self._is_there()):
                raise Fatal(f"cannot be reached ({cause}). Check `base_url`, and that it runs") from None
            raise Passing(cause) from None
        finally:
            self.budget.settle(call.most_tokens, cost)
        check(reply, wants_text=call.wants_text)
        return reply

    async def _send(self, call: Call) -> Reply:
        messages: list[Any] = [{"role": role, "content": content} for role, content in call.messages]
        # The client's own limit is on each read, which a server that trickles never reaches.
        async with asyncio.timeout(self._args.timeout):
            raw = await self._completions.create(
                model=self._model_id, messages=messages, extra_body=call.fields
            )
        self._reached = True
        try:
            reply = Reply.model_validate_json(raw.content)
        except ValidationError:
            raise Passing("the server's reply is not a chat completion") from None
        self.has_answered = True
        if self._failures < _FAILURES_IN_A_ROW:
            self._failures = 0
        return reply

    def _require_health(self) -> None:
        if self.fault:
            raise Final("error", self.fault)
        if self._failures >= _FAILURES_IN_A_ROW:
            raise Final(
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
