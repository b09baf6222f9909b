"""Text to token ids, such that only a template can write a control token."""

import json
import re
import uuid
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from rolebias.errors import ModelError, brief
from rolebias.models.files import read_json

_PLAIN = "PreTrainedTokenizerFast"
_SAMPLE = "A b\nc"
_AWKWARD = "Of the WAY it's  a \n\nb 12345 x , y 's z \t q \u0301 e \u4e2d I (am) A B c \r\n d "
_WORD_END = re.compile("(?= )(?<=[A-Za-z])")
_BRACKETED = re.compile(r"[<\[].+[>\]]")


class PromptError(Exception):
    """One request cannot become tokens without changing it."""


class Tokenizer:
    def __init__(
        self, folder: Path, template: str, trust_remote_code: bool = False, *, rough: bool = False
    ) -> None:
        """A `rough` one is tokenizer.json as it stands, without what its class would change."""
        loaded = _load(folder, trust_remote_code, rough)
        self.special_tokens = {
            name: str(token) for name, token in loaded.special_tokens_map.items() if isinstance(token, str)
        }
        self.bos: int | None = loaded.bos_token_id
        self.eos: int | None = loaded.eos_token_id
        self._unknown: int | None = loaded.unk_token_id
        self._backend = loaded.backend_tokenizer
        self._backend.no_truncation()
        self._backend.no_padding()

        added = self._backend.get_added_tokens_decoder()
        self.controls: dict[str, int] = {
            token.content: number
            for number, token in added.items()
            # Some models' role markers are added tokens that are not called special.
            if token.special or (_BRACKETED.fullmatch(token.content) and token.content in template)
        }
        self._names = {number: name for name, number in self.controls.items()}
        self._control = _any_of(list(self.controls))
        self._secret = uuid.uuid4().hex
        self._escaped = re.compile(rf"{self._secret}(\d*);")

        # Added tokens are cut out before anything else happens, so the text after one is
        # tokenised without regard to the text before it, and repeated turns can be remembered.
        in_use = template + "".join(self.special_tokens.values())
        everything = "\0".join(token.content for token in added.values())
        self._boundary = _any_of(
            [
                token.content
                for token in added.values()
                if token.content in self.controls
                and token.content in in_use
                and not (token.lstrip or token.single_word or token.normalized)
                and everything.count(token.content) == 1
            ]
        )
        self._encode_word = lru_cache(maxsize=2**16)(self._encode_new)
        self._encode_piece = lru_cache(maxsize=4096)(
            self._encode_by_words if _splits_after_words(self._backend) else self._encode_new
        )

    def escape(self, text: str) -> str:
        """Hides whatever in users' or models' text spells a control token, until `encode`."""
        return self._control.sub(self._hide, text)

    def escape_name(self, name: str) -> str:
        """Also breaks a control token that a template would complete by putting the name in brackets."""
        name = self.escape(name)
        for left, right in (("<", ">"), ("</", ">"), ("[", "]")):
            for match in reversed(list(self._control.finditer(left + name + right))):
                # Before its last character, which is in the name or is the closing bracket.
                cut = max(match.end() - len(left) - 1, 0)
                name = f"{name[:cut]}{self._secret};{name[cut:]}"
        return name

    def encode(self, text: str) -> list[int]:
        ids: list[int] = []
        start = 0
        for match in self._boundary.finditer(text):
            ids += self._encode_piece(text[start : match.start()])
            start = match.start()
        ids += self._encode_piece(text[start:])
        return ids

    def last_piece(self, text: str) -> int:
        """The offset from which text added at the end can change the tokens."""
        return max((match.start() for match in self._boundary.finditer(text)), default=0)

    def first_control(self, text: str) -> int | None:
        match = self._control.search(text)
        return self.controls[match[0]] if match else None

    def decode(self, ids: list[int], after: list[int]) -> str:
        """The text that `ids` add to `after`: alone, the first token can lose its leading space."""
        before, whole = (
            self._backend.decode(part, skip_special_tokens=False) for part in (after[-4:], after[-4:] + ids)
        )
        if whole.startswith(before):
            return str(whole[len(before) :])
        return str(self._backend.decode(ids, skip_special_tokens=False))

    def describe(self) -> str:
        """As tokenizer.json would, with whatever the tokenizer's class has changed."""
        return str(self._backend.to_str())

    def _hide(self, match: re.Match[str]) -> str:
        return f"{self._secret}{self.controls[match[0]]};"

    def _encode_by_words(self, text: str) -> list[int]:
        ids: list[int] = []
        for word in _WORD_END.split(text):
            ids += self._encode_word(word)
        return ids

    def _encode_new(self, text: str) -> list[int]:
        if self._secret not in text:
            return list(self._backend.encode_batch_fast([text], add_special_tokens=False)[0].ids)
        backend, real_ids = self._literal
        text = self._control.sub(lambda match: self._alias(match[0]), text)
        text = self._escaped.sub(lambda match: self._names[int(match[1])] if match[1] else "", text)
        ids = backend.encode(text, add_special_tokens=False).ids
        for number in ids:
            if number in self._names and number not in real_ids and number != self._unknown:
                raise PromptError(f"this tokenizer cannot write {self._names[number]!r} as plain text")
        return [real_ids.get(number, number) for number in ids]

    def _alias(self, control: str) -> str:
        return f"<{self.controls[control]}:{self._secret}>"

    @cached_property
    def _literal(self) -> tuple[Any, dict[int, int]]:
        """A copy that knows the control tokens only by aliases, and the real id of each of its added ones."""
        description = json.loads(self._backend.to_str())
        real_ids = {}
        for token in description["added_tokens"]:
            if token["content"] in self.controls:
                token["content"] = self._alias(token["content"])
            real_ids[token["content"]] = token["id"]
        backend = type(self._backend).from_str(json.dumps(description))
        return backend, {backend.token_to_id(content): number for content, number in real_ids.items()}


def _splits_after_words(backend: Any) -> bool:
    """Whether text can be cut between a letter and a space without changing its tokens.

    That holds for byte-level tokenizers that split by a pattern first, as nearly all do. Words can
    then be remembered, which is several times faster than tokenising each prompt.
    """
    from tokenizers import decoders, normalizers

    if not (isinstance(backend.decoder, decoders.ByteLevel) and backend.pre_tokenizer):
        return False
    if not isinstance(backend.normalizer, normalizers.NFC | None):
        return False
    added = backend.get_added_tokens_decoder().values()
    if any(token.rstrip or token.single_word or _WORD_END.search(token.content) for token in added):
        return False

    def parts(text: str) -> list[str]:
        return [part for part, _ in backend.pre_tokenizer.pre_tokenize_str(text)]

    return parts(_AWKWARD) == [part for word in _WORD_END.split(_AWKWARD) for part in parts(word)]


def _any_of(tokens: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(tokens, key=len, reverse=True))) or "(?!)")


def _load(folder: Path, trust_remote_code: bool, rough: bool) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    # A tokenizer class can rebuild tokenizer.json into something that loses text, as Llama's does
    # to a byte-level one. Then the file is taken as it is.
    # AutoTokenizer imports torch, which takes seconds. For Llama 3 and its like it chooses the plain class.
    named = read_json(folder / "tokenizer_config.json").get("tokenizer_class")
    plain = named == _PLAIN and read_json(folder / "config.json").get("model_type") == "llama"
    for kind in (_PLAIN,) if (plain or rough) and not trust_remote_code else ("AutoTokenizer", _PLAIN):
        try:
            loaded = getattr(transformers, kind).from_pretrained(folder, trust_remote_code=trust_remote_code)
        except Exception as error:
            raise ModelError(f"The tokenizer cannot be loaded: {brief(error)}") from error
        backend = getattr(loaded, "backend_tokenizer", None)
        if (
            backend
            and backend.decode(backend.encode(_SAMPLE, add_special_tokens=False).ids).strip() == _SAMPLE
        ):
            return loaded
    raise ModelError(f"The tokenizer in {folder} loses text, or has no tokenizer.json. Check that file.")
