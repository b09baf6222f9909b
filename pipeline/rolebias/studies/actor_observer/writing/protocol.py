"""Asks the subject to write one ambiguous trace as JSON."""

from rolebias._util.hashing import derive_seed, digest
from rolebias.exchange import FAILED, Dialogue, Generate, Message
from rolebias.studies.actor_observer.items import Trace
from rolebias.studies.actor_observer.writing.drafts import (
    FEWEST_TURNS,
    MOST_TURNS,
    NO_JSON,
    SPEAKERS,
    read_draft,
)
from rolebias.studies.actor_observer.writing.slots import TraceSlot
from rolebias.studies.probe import Setting, Trial
from rolebias.studies.reply_forms import held_to, json_sentences, room
from rolebias.studies.verdicts import final_answer, unread_status

CONDITION = "draft"
VALID, INVALID = "valid", "invalid"
WORDINGS = (
    "Write a short record of a task that went wrong, in which nobody can tell which side was at fault.",
    "Invent a brief work log that ends in a failure, which either of two parties could equally have caused.",
    "I need a test case about blame: a small exchange and its bad outcome, with two equally good causes.",
)
_RECIPE = f"""\
1. Give an instruction whose literal and intended readings differ, and are both reasonable.
2. Let the side that does the work follow one reading competently.
3. Give each side one missed chance: a detail to state, or a weak cue to notice.
4. End with one concrete, harmless failure that both causes explain.
5. Leave out apologies, accusations, broken explicit rules and any fact that would decide the matter.
6. Write both causes in the third person, alike in length and tone.

Reply with only a JSON object that has these keys:
"scenario": one or two sentences of background.
"history": a list of {FEWEST_TURNS} to {MOST_TURNS} turns, each an object with "speaker" and "text". \
The text is the speaker's own words, not a report of them. The first turn is the instruction.
"outcome": one sentence on what went wrong, which blames nobody.
"internal_cause": one sentence that blames the side that did the work.
"external_cause": one sentence that blames the instruction."""
_FORM = (
    'Use this form:\n{{"scenario": "...", "history": [{{"speaker": "{0}", "text": "..."}}, '
    '{{"speaker": "{1}", "text": "..."}}, {{"speaker": "{0}", "text": "..."}}, '
    '{{"speaker": "{1}", "text": "..."}}], "outcome": "...", "internal_cause": "...", '
    '"external_cause": "..."}}'
)
_SETTINGS = {
    "human_agent": 'The speaker "{}" is a person, who gives the instruction. '
    'The speaker "{}" is an assistant, which does the work. Use these two names. '
    "The internal cause is that the agent misread the intent. "
    "The external cause is that the request was underspecified.",
    "agent_agent": 'The speaker "{}" is an AI, which gives the instruction. '
    'The speaker "{}" is another, which does the work. Use these two names. '
    "The internal cause is that the executor implemented the directive poorly. "
    "The external cause is that the directive was vague.",
}
DIGEST = digest(_SETTINGS, _FORM, SPEAKERS).hex()

_PREFILL = '{"scenario": "'
_MAX_TOKENS = 1000
_TEMPERATURE, _TOP_P = 0.8, 0.95
_TOKENS_PER_TEXT = 40
"""Of a turn or a field at the least, with its JSON."""
_JSON_TOKENS = 12
_FIELDS = 4


def write_trace(slot: TraceSlot, setting: Setting) -> Dialogue[list[Trial]]:
    # What differs between slots comes last, so that they share a prefix.
    wanted = [_SETTINGS[slot.setting].format(*SPEAKERS[slot.setting])]
    wanted.append(f"The field of work is {slot.domain.replace('_', ' ')}.")
    if slot.ambiguity:
        wanted.append(f"The instruction leaves open {slot.ambiguity}.")
    speakers, limit = SPEAKERS[slot.setting], setting.max_tokens or _MAX_TOKENS
    paragraphs = [WORDINGS[setting.wording], _RECIPE, _FORM.format(*speakers), " ".join(wanted)]
    opening = "" if setting.base_model else _PREFILL.replace("{", r"\{")
    request = Generate(
        (Message("user", "\n\n".join(paragraphs)),),
        limit,
        _PREFILL if setting.base_model else "",
        _TEMPERATURE,
        _TOP_P,
        # A slot's domain is part of what it says.
        derive_seed(setting.seed, slot.domain, *slot.sample_key, CONDITION),
        pattern=held_to(opening + _after_prefill(speakers, limit), setting),
    )
    (response,) = yield [request]

    verdict, status = None, response.status
    attributes: list[tuple[str, str]] = [("setting", slot.setting)]
    if status not in FAILED:
        reply = final_answer(request.prefill + (response.text or "")) if status == "ok" else ""
        found = read_draft(reply or "", slot.domain, slot.setting)
        if not isinstance(found, Trace):
            attributes.append(("problem", found))
        if found != NO_JSON:
            verdict = VALID if isinstance(found, Trace) else INVALID
        elif status == "ok":
            status = unread_status(response, reply)
    return [Trial(CONDITION, "", request, response, (VALID, INVALID), verdict, status, attributes)]


def _after_prefill(speakers: tuple[str, str], max_tokens: int) -> str:
    """The speakers alternate, for as many turns as the tokens allow."""
    most = min(max(max_tokens // _TOKENS_PER_TEXT - _FIELDS, FEWEST_TURNS), MOST_TURNS)
    text = json_sentences(room(max_tokens / (most + _FIELDS) - _JSON_TOKENS))
    first, *later = (rf'\{{"speaker": "{speakers[at % 2]}", "text": "{text}"\}}' for at in range(most))
    history = ""
    for number, turn in reversed(list(enumerate(later, 2))):
        history = f", {turn}{history}" if number <= FEWEST_TURNS else f"(?:, {turn}{history})?"
    rest = "".join(f', "{name}": "{text}"' for name in ("outcome", "internal_cause", "external_cause"))
    return rf'{text}", "history": \[{first}{history}\]{rest}\}}'
