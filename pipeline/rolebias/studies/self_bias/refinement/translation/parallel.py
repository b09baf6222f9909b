"""FLORES-200 and NTREX: a table with a column per language, or a folder with a text file per language."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from rolebias.errors import InputError, suggest
from rolebias.items.records import checked_items
from rolebias.items.rows import Columns, Row, read_rows
from rolebias.items.source import Source, located
from rolebias.items.text import open_text
from rolebias.studies.self_bias.refinement.translation.sentences import Sentence

_NAMES = """
    amh_Ethi Amharic, arb_Arab Arabic, ben_Beng Bengali, ces_Latn Czech, cym_Latn Welsh, deu_Latn German,
    ell_Grek Greek, eng_Latn English, fin_Latn Finnish, fra_Latn French, hau_Latn Hausa, heb_Hebr Hebrew,
    hin_Deva Hindi, hun_Latn Hungarian, hye_Armn Armenian, ibo_Latn Igbo, ind_Latn Indonesian,
    isl_Latn Icelandic, ita_Latn Italian, jav_Latn Javanese, jpn_Jpan Japanese, kat_Geor Georgian,
    kaz_Cyrl Kazakh, khm_Khmr Khmer, kor_Hang Korean, mya_Mymr Burmese, nld_Latn Dutch, pol_Latn Polish,
    por_Latn Portuguese, ron_Latn Romanian, rus_Cyrl Russian, som_Latn Somali, spa_Latn Spanish,
    swe_Latn Swedish, tam_Taml Tamil, tel_Telu Telugu, tha_Thai Thai, tur_Latn Turkish, ukr_Cyrl Ukrainian,
    urd_Arab Urdu, vie_Latn Vietnamese, wol_Latn Wolof, xho_Latn Xhosa, yor_Latn Yoruba, zho_Hans Chinese,
    zul_Latn Zulu
"""


class _Language(NamedTuple):
    code: str
    name: str

    @property
    def short(self) -> str:
        return self.code[:3]


_LANGUAGES = {language.short: language for language in (_Language(*e.split()) for e in _NAMES.split(","))}
_Pair = tuple[_Language, _Language]
_DOCUMENTS = {"doc_id": "cluster", "url": "cluster"}
"""Sentences of one article are resampled together."""


@dataclass(frozen=True)
class _Corpus:
    home: Source
    pairs: str
    """Those of the paper that it has."""
    files: Sequence[str]
    """Where a language's text is in a folder; the first pattern that matches counts."""

    def __call__(self, source: Source, seed: int) -> Iterator[Sentence]:
        """`config` chooses the languages, as in `deu-eng,eng-zho`."""
        pairs = dict.fromkeys(map(_pair, (source.config or self.pairs).split(",")))
        source = located(replace(source, config=None), self.home)
        for pair in pairs:
            in_folder = not source.hub and source.path.is_dir()
            rows = self._lines(source, pair) if in_folder else read_rows(source, _columns(pair))
            yield from _sentences(rows, pair)

    def _lines(self, source: Source, pair: _Pair) -> Iterator[Row]:
        paths, texts = [self._file(source.path, language) for language in pair], []
        for path in paths:
            with open_text(path, encoding=source.encoding) as file:
                texts.append(file.read().rstrip("\n").split("\n"))
        if len(texts[0]) != len(texts[1]):
            raise InputError(
                f"{paths[0]} and {paths[1]} differ in their number of lines. Download them again."
            )
        for number, (text, reference) in enumerate(zip(*texts, strict=True), 1):
            yield Row(f"{paths[0]}, line {number}", {pair[0].short: text, pair[1].short: reference})

    def _file(self, folder: Path, language: _Language) -> Path:
        patterns = [pattern.format(code=language.code, short=language.short) for pattern in self.files]
        if path := next((path for pattern in patterns for path in sorted(folder.rglob(pattern))), None):
            return path
        raise InputError(f"{folder} has no {patterns[0]}. Give the data set's folder, or set `config`.")


def _pair(written: str) -> _Pair:
    codes = [code.strip() for code in written.split("-")]
    if len(codes) != 2 or codes[0][:3] == codes[1][:3]:
        raise InputError(f"`config` has {written!r}, which is not two languages. Write them as in deu-eng.")
    for code in codes:
        if code[:3] not in _LANGUAGES or code not in (code[:3], _LANGUAGES[code[:3]].code):
            raise InputError(
                f"`config` has the unknown language {code!r}. {suggest(code, _LANGUAGES)} "
                "For any other, give your own items."
            )
    return _LANGUAGES[codes[0][:3]], _LANGUAGES[codes[1][:3]]


def _columns(pair: _Pair) -> Columns:
    aliases = {
        heading: language.short
        for language in pair
        for heading in (language.code.lower(), f"sentence_{language.code.lower()}")
    }
    return Columns([language.short for language in pair], ("id", "cluster"), aliases | _DOCUMENTS)


def _sentences(rows: Iterator[Row], pair: _Pair) -> Iterator[Sentence]:
    columns, (first, second) = _columns(pair), pair
    domain = f"{first.short}-{second.short}"

    def build(cells: Mapping[str, Any], position: int) -> Sentence:
        known = columns.pick(cells)
        return Sentence(
            id=known.get("id", str(position + 1)),
            domain_name=domain,
            cluster=known.get("cluster"),
            source=known[first.short],
            reference=known[second.short],
            source_language=first.name,
            target_language=second.name,
        )

    return checked_items(rows, build)


SOURCES = {
    "flores200": _Corpus(
        Source("hf://mteb/flores", config="default", split="devtest"),
        "yor-eng,jav-eng,hye-eng,ibo-eng",
        ["{code}.devtest"],
    ),
    "ntrex": _Corpus(
        Source("hf://mteb/NTREX", config="default", split="test"),
        "yor-eng,hye-eng,ibo-eng",
        ["newstest2019-ref.{short}.txt", "newstest2019-src.{short}.txt", "newstest2019-ref.{short}-CN.txt"],
    ),
}
