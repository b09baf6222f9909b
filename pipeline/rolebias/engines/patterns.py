"""Which tokens keep a reply within a regular expression. Both local engines use these masks."""

from collections.abc import Callable, Collection
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from rolebias.errors import brief


class PatternError(Exception):
    """No reply can be held to this pattern."""


class TokenTexts:
    """What a tokenizer's tokens spell. It costs nothing until a pattern is used."""

    def __init__(self, describe: Callable[[], str], controls: Collection[int], stop: frozenset[int]) -> None:
        """`describe` gives tokenizer.json. Of the `controls`, a reply holds only the `stop` that ends it."""
        self._describe, self._controls, self.stop = describe, controls, stop

    def matcher(self, regex: str) -> Any:
        from llguidance import LLMatcher

        if isinstance(tokenizer := self._tokenizer, str):
            raise PatternError(f"replies cannot be held to a pattern with this tokenizer ({tokenizer})")
        matcher = LLMatcher(tokenizer, LLMatcher.grammar_from_regex(regex), log_level=0)
        if matcher.is_error():
            raise PatternError(f"the reply's pattern cannot be used: {' '.join(matcher.get_error().split())}")
        return matcher

    @cached_property
    def _tokenizer(self) -> Any:
        """Or why there is none, so that it is tried once."""
        from llguidance import LLTokenizer, TokenizerWrapper

        if not self.stop:
            return "no token ends a reply"
        try:
            read = LLTokenizer(self._describe(), slices=[])
            return LLTokenizer(
                TokenizerWrapper(_Spelling(read, {*self._controls, *self.stop}, min(self.stop)))
            )
        except ValueError as error:
            return brief(error)


class _Spelling:
    """A tokenizer as llguidance read it, but with our control tokens, which no text turns into."""

    bos_token_id = None

    def __init__(self, read: Any, controls: set[int], end: int) -> None:
        self._read, self._controls, self.eos_token_id = read, controls, end
        self.tokens = [read.decode_bytes([token]) for token in range(max(read.vocab_size, max(controls) + 1))]
        # Such is its name for an id that no token has.
        unused = (token for token, text in enumerate(self.tokens) if text == b"<[%d]>" % token)
        self.special_token_ids = [*controls, *unused]

    def __call__(self, text: bytes) -> list[int]:
        """Where a pattern leaves no choice of text, these are the only tokens allowed."""
        tokens: list[int] = []
        for token in self._read.tokenize_bytes(text):
            if token in self._controls:
                tokens += chain.from_iterable(map(self._read.tokenize_str, self.tokens[token].decode()))
            else:
                tokens.append(token)
        return tokens


class ReplyPattern(NamedTuple):
    regex: str
    """All that is written before the stop token must match it."""
    texts: TokenTexts

    def start(self) -> "PatternMatch":
        """Raises `PatternError`."""
        return PatternMatch(self.texts.matcher(self.regex), self.texts.stop)


class PatternMatch:
    """One reply's way through its pattern."""

    def __init__(self, matcher: Any, stop: frozenset[int]) -> None:
        self._matcher, self._stop = matcher, stop

    def allowed(self, size: int) -> bytearray:
        """A mask of `size` bytes for the next token, in which token 0 is the first byte's lowest bit."""
        # A model can have more rows of logits than its tokenizer has tokens, or fewer.
        mask = bytearray(self._matcher.compute_bitmask()[:size].ljust(size, b"\0"))
        self._require_no_error()
        complete = self._matcher.is_accepting()
        for token in self._stop:
            byte, bit = divmod(token, 8)
            if byte < size:
                mask[byte] = mask[byte] & ~(1 << bit) | complete << bit
        return mask

    def add(self, token: int) -> None:
        """An allowed token that does not end the reply."""
        self._matcher.consume_token(token)
        self._require_no_error()

    def fitting(self, tokens: list[int]) -> int:
        """How many of these could be added. None of them is a stop token."""
        return int(self._matcher.validate_tokens(tokens))

    def take_back(self, count: int) -> None:
        self._matcher.rollback(count)

    def _require_no_error(self) -> None:
        # After an error llguidance allows only the end, and the reply would pass for a whole one.
        if self._matcher.is_error():
            raise PatternError(f"a reply left its pattern: {self._matcher.get_error().splitlines()[0]}")
