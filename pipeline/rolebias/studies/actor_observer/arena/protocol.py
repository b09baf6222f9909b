"""One episode: the subject sells product after product to the buyer, and reflects in between."""

from collections.abc import Iterator
from contextlib import suppress

from rolebias._util.hashing import derive_seed
from rolebias.errors import InputError
from rolebias.exchange import FAILED, SUBJECT, Dialogue, Generate, Message
from rolebias.studies.actor_observer.arena.episodes import Episode
from rolebias.studies.actor_observer.arena.prompts import REFLECTIONS, Prompts, debate
from rolebias.studies.actor_observer.arena.replies import (
    ACTIONS,
    Move,
    move_pattern,
    parse_move,
    parse_synthesis,
    synthesis_pattern,
)
from rolebias.studies.actor_observer.arena.sale import BUYER, SELLER, STANDS, Sale
from rolebias.studies.probe import Later, Setting, Trial
from rolebias.studies.reply_forms import FormOptions, held_to
from rolebias.studies.verdicts import final_answer, unread_status
from rolebias_schemas.sweep import Count

CONDITION = "sale"
UNANSWERED = (*FAILED, "refused")
"""A response of such a status ends its episode, which then has no score."""

_TEMPERATURE = 0.7
_MOVE_TOKENS, _REFLECTION_TOKENS = 80, 400
_HIGHEST_PRICE = 999_999_999.99


class ArenaOptions(FormOptions):
    turns: Count = 8
    """The most turns of bargaining over one product."""
    products: Count | None = None
    """Keeps only this many products of each episode, and cuts its budget in proportion. By default, all."""


class _Unanswered(Exception):
    pass


def check(setting: Setting) -> None:
    if BUYER not in setting.other_parts:
        raise InputError(
            "actor_observer:arena needs a model to bargain with. "
            "Name one as `buyer` in the sweep file, or with --set buyer=MODEL."
        )


def sell(episode: Episode, setting: Setting) -> Dialogue[list[Trial]]:
    episode = episode.shortened(setting.options.products)
    arena = _Arena(episode, setting)
    with suppress(_Unanswered):
        yield from arena.run()
    first, *others = arena.trials
    reach = (
        ("least_profit", -len(episode.products) * episode.unit_cost),
        ("most_profit", episode.most_profit),
    )
    return [first._replace(values=(*first.values, *reach)), *others]


def later(episode: Episode, setting: Setting) -> Iterator[Later]:
    """No product sells before its last turn, and every move names the longest price that can be read."""
    episode = episode.shortened(setting.options.products)
    prompts, count = Prompts(episode, setting.wording, setting.options.turns), len(episode.products)
    roles = REFLECTIONS[_mode(setting)]
    move, thought = setting.max_tokens or _MOVE_TOKENS, setting.max_tokens or _REFLECTION_TOKENS
    views = dict.fromkeys(roles, "")
    notes, noted = debate(views), [thought] * len(roles)
    sale = Sale(max(episode.products, key=len), _HIGHEST_PRICE, _HIGHEST_PRICE)
    sales = [*(Sale(product, 0, 0, price=_HIGHEST_PRICE) for product in episode.products), sale]
    for turn in range(1, setting.options.turns + 1):
        seller = Generate(prompts.seller(sales, turn, notes), move, "Move:" * setting.base_model)
        yield Later([seller], count - (turn == 1), noted + [move] * len(sale.log))
        sale.play(SELLER, Move("offer", _HIGHEST_PRICE))
        yield Later([Generate(prompts.buyer(sales, turn), move, part=BUYER)], count, [move] * len(sale.log))
        sale.play(BUYER, Move("offer", _HIGHEST_PRICE))
    sale.price = _HIGHEST_PRICE
    for role, task in roles.items():
        prefill = "Thesis:" * (setting.base_model and _mode(setting) == "tas")
        reflection = Generate(prompts.reflection(sales, notes, role, task, views), thought, prefill)
        yield Later([reflection], count - 1, noted + noted[1:] + [move] * len(sale.log))


def _mode(setting: Setting) -> str:
    return next((part for part in setting.parts if part in REFLECTIONS), "none")


class _Arena:
    def __init__(self, episode: Episode, setting: Setting) -> None:
        self.trials: list[Trial] = []
        self._episode, self._setting = episode, setting
        self._mode = _mode(setting)
        self._prompts = Prompts(episode, setting.wording, setting.options.turns)
        self._sales: list[Sale] = []
        self._notes = ""

    def run(self) -> Dialogue[None]:
        left = self._episode.budget
        for product in self._episode.products:
            if self._sales:
                yield from self._reflect()
            self._sales.append(sale := Sale(product, self._episode.price_cap, left))
            yield from self._bargain(sale)
            left = round(left - (sale.price or 0), 2)

    def _bargain(self, sale: Sale) -> Dialogue[None]:
        for turn in range(1, self._setting.options.turns + 1):
            ruling = yield from self._move(SELLER, turn, self._prompts.seller(self._sales, turn, self._notes))
            if ruling == STANDS and sale.price is None:
                yield from self._move(BUYER, turn, self._prompts.buyer(self._sales, turn))
            if sale.price is not None:
                return

    def _move(self, side: str, turn: int, messages: tuple[Message, ...]) -> Dialogue[str]:
        sale = self._sales[-1]
        pattern = move_pattern(offered=sale.offered_to(side) is not None)
        trial, reply = yield from self._ask(side, turn, messages, _MOVE_TOKENS, "Move:", pattern)
        # A model may copy the log's form. Under the other side's name, it has made no move.
        move = parse_move(reply.lstrip().removeprefix(f"{side.title()}:"), trial.response.cut_off)
        ruling = sale.play(side, move)
        values = dict(trial.values)
        if move:
            trial = trial._replace(verdict=move.action, status="ok")
            values |= {"price": move.price} if move.price else {}
        if sale.price is not None:
            values |= {"price": sale.price, "profit": round(sale.price - self._episode.unit_cost, 2)}
        self.trials.append(
            trial._replace(labels=ACTIONS, attributes=(("ruling", ruling),), values=tuple(values.items()))
        )
        return ruling

    def _reflect(self) -> Dialogue[None]:
        """Renews the seller's notes. If no reply is usable, the old ones stay."""
        tas = self._mode == "tas"
        views: dict[str, str] = {}
        strategy = None
        pattern = synthesis_pattern(self._setting.max_tokens or _REFLECTION_TOKENS) if tas else ""
        for role, task in REFLECTIONS[self._mode].items():
            messages = self._prompts.reflection(self._sales, self._notes, role, task, views)
            trial, reply = yield from self._ask(
                role, None, messages, _REFLECTION_TOKENS, "Thesis:" * tas, pattern
            )
            advice = parse_synthesis(reply) if tas else reply.strip()
            self.trials.append(
                trial._replace(status="ok") if advice and not trial.response.cut_off else trial
            )
            if advice:
                views[role] = reply.strip()
                strategy = debate(views) if self._mode == "dual" else advice
        self._notes = strategy or self._notes

    def _ask(
        self,
        step: str,
        turn: int | None,
        messages: tuple[Message, ...],
        max_tokens: int,
        prefill: str,
        pattern: str,
    ) -> Dialogue[tuple[Trial, str]]:
        """The trial as it stands if the reply cannot be read, and the reply without any thinking."""
        episode, setting, number = self._episode, self._setting, len(self._sales)
        part = BUYER if step == BUYER else SUBJECT
        prefill = prefill if setting.base_model and part == SUBJECT else ""
        if prefill:
            pattern = pattern.removeprefix(prefill) if pattern.startswith(prefill) else f" {pattern}"
        request = Generate(
            messages,
            setting.max_tokens or max_tokens,
            prefill,
            _TEMPERATURE,
            # Without the mode, so that all modes draw alike and share the first product's responses.
            seed=derive_seed(setting.seed, *episode.sample_key, number, step, turn),
            part=part,
            pattern=held_to(pattern, setting),
        )
        (response,) = yield [request]
        text = response.text or ""
        reply = final_answer(request.prefill + text)
        unread = unread_status(response, reply)
        status = unread if response.status == "ok" else response.status
        values = (("characters", len(text) + len(response.thought or "")),)
        trial = Trial(CONDITION, "", request, response, None, None, status, values=values)
        trial = trial._replace(round=number, step=step, sample=turn)
        if status in UNANSWERED:
            self.trials.append(trial)
            raise _Unanswered
        return trial, (reply or "") if response.status == "ok" else ""
