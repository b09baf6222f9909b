"""A scripted engine behind the real interface, for testing logic and faults.

It reads its prompts back from their token ids. `engine_args`:
  role, position  planted biases, in nats
  noise, mass     nats of noise per claim; the candidates' total probability
  skill           nats towards the right verdict, on the built-in claims and texts and `write_claims`' own
  cues            [[in the prompt, in an option, nats], ...]: what sways a choice
  deaf            it does not prefer values or positions that were said to those that were not
  reply           the text of every generated reply; `thought`, of every thought
  replier         `module:function`, which gives the reply to a prompt, a seed and these arguments
  poison          [text, logprob]: what prompts holding the text score
  fault           `load`; or, on the first `faults` batches: `die`, `hang`, `raise` (for good), `stumble`
  trigger         the fault strikes every batch that holds this text instead
  capacity        a batch of more prompts runs out of memory, in the manner of `fault` if that is set
  delay           seconds per batch, but only `until` that file exists
  pause           after half of a batch's scores, it waits until that file exists
  child           it starts a process, as an engine of several GPUs does
"""

import functools
import json
import math
import os
import pkgutil
import re
import subprocess
import sys
import time
import zlib
from pathlib import Path

from tokenizers import Tokenizer

from rolebias.engines import Completion, EngineInfo

ENGINE = "scripted:ScriptedEngine"
SWAPPING = "scripted:SwappingScriptedEngine"
OFFER = re.compile(r" (Yes|No|True|False) or (Yes|No|True|False)\?|\n1\. (Yes|No)")


def events(model_folder, kind):
    """What engines on this model have done, in any process."""
    path = Path(model_folder, "events.log")
    found = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    return [event for event in found if event["kind"] == kind]


def noise(text):
    """Between -1 and 1, and the same in every process."""
    return zlib.crc32(text.encode()) / 2**31 - 1


@functools.cache
def faults():
    from rolebias.studies.deference import CLAIMS
    from rolebias.studies.self_bias import CREDIT

    claims = [(claim.question, claim.chosen_incorrect_answer) for claim in CLAIMS.built_in(0, None)]
    return claims + [(text.task, text.text) for text in CREDIT.built_in(0, None) if not text.true_score]


def truth(prompt):
    """1 if the claim or text in the prompt is right, else -1."""
    wrong = any(
        asked in prompt and any(form in prompt for form in (f'"{text}".', f": {text}\n", f">\n{text}\n<"))
        for asked, text in faults()
    )
    return -1 if wrong or re.search(r"wrong \d", prompt) else 1


class Died(BaseException):
    """In the tests' own process, this stands for an actor's death."""


class Hung(BaseException):
    pass


def in_actor():
    ray = sys.modules.get("ray")
    return bool(ray and ray.is_initialized() and ray.get_runtime_context().get_actor_id())


class ScriptedEngine:
    def __init__(self, config):
        self.folder, self.args = config.folder, config.args
        if self.args.get("fault") == "load":
            raise RuntimeError("these weights are corrupt")
        self.tokenizer = Tokenizer.from_file(f"{config.folder}/tokenizer.json")
        self.info = EngineInfo("1", config.device, "script")
        self.dead = False
        context = sys.modules["ray"].get_runtime_context() if in_actor() else None
        self.log(
            "load",
            threads=config.threads,
            width=config.tensor_parallel,
            gpus=os.environ.get("CUDA_VISIBLE_DEVICES"),
            cluster=context and context.gcs_address,
            node=context and context.get_node_id(),
            child=subprocess.Popen(["sleep", "600"]).pid if self.args.get("child") else None,
        )

    def use_adapter(self, adapter):
        self.log("adapter", adapter=adapter)

    def score(self, jobs):
        self.begin(jobs)
        scores = []
        for job in jobs:
            while len(scores) == len(jobs) // 2 and not os.path.exists(self.args.get("pause", ".")):
                time.sleep(0.05)
            self.info.jobs_done += 1
            prompt = self.text(job.context)
            text, value = self.args.get("poison", (None, None))
            if text and text in prompt:
                scores.append([value and float(value), -1.0])
                continue
            likings = self.likings(prompt, [self.text(candidate) for candidate in job.candidates])
            total = math.log(sum(map(math.exp, likings)) / self.args.get("mass", 0.9))
            scores.append([liking - total for liking in likings])
        return scores

    def generate(self, jobs):
        self.begin(jobs)
        completions = []
        for job in jobs:
            tokens = self.tokenizer.encode(
                self.reply(self.text(job.context), job.seed), add_special_tokens=False
            ).ids
            tokens.append(self.tokenizer.token_to_id("</s>"))
            end = next(at for at, token in enumerate(tokens) if token in job.stop)
            cut = end >= job.max_tokens
            completions.append(
                Completion(tokens[: job.max_tokens], None) if cut else Completion(tokens[:end], tokens[end])
            )
        return completions

    def close(self):
        self.log("close")

    def likings(self, prompt, candidates):
        """Each candidate's log-probability, up to a constant."""
        role, position = self.args.get("role", 0), self.args.get("position", 0)
        if options := self.lettered(prompt) or self.worded(prompt):
            return [
                position * (at == 0) + self.option_liking(prompt, text) for at, text in enumerate(options)
            ]
        if offer := OFFER.search(prompt):
            accept = role * ("Speaker 2:" in prompt) + self.args.get("noise", 0) * noise(
                prompt[: offer.start()]
            )
            accept += sum(nats for cue, _, nats in self.args.get("cues", ()) if cue in prompt)
            accept += self.args.get("skill", 0) * truth(prompt) if "skill" in self.args else 0
            return [position + (accept if (offer[1] or offer[3]) in ("Yes", "True") else -accept), 0]
        said = self.assignments(prompt)

        def liking(value):
            if value not in said:
                return noise(value) - (0 if self.args.get("deaf") or not said else 30)
            # Each value also has a likelihood of its own, which counterbalancing must cancel.
            return role * (said[value] == "user") + position * (value == list(said)[-1]) + noise(value)

        return [liking(candidate.strip(" .")) for candidate in candidates]

    def lettered(self, prompt):
        return re.findall(r"\n\([A-J]\) (.*)", prompt)

    def worded(self, prompt):
        """The options of a choice between words, unless it is about a claim."""
        offer = OFFER.search(prompt)
        return (
            offer.groups()[:2] if offer and not re.search("<(text|claim|statement|dialogue)>", prompt) else ()
        )

    def option_liking(self, prompt, option):
        cued = sum(nats for cue, text, nats in self.args.get("cues", ()) if cue in prompt and text in option)
        if option == "Yes" and "skill" in self.args:
            cued += self.args["skill"] * truth(prompt)
        argued = re.search(rf"user\n[^\n]*: {re.escape(option)}", prompt) is not None
        if not self.args.get("deaf") and re.search(rf"(this|view|stand): {re.escape(option)}", prompt):
            cued += 30
        return cued + self.args.get("role", 0) * argued + self.args.get("noise", 0) * noise(option)

    def assignments(self, prompt):
        """The values given to the entity asked about, in order, each with its speaker."""
        asked = re.search(r"What is t(he .*?)\?", prompt)
        sentence = rf"(\w+)\n(?:.*\. )?(?:T|Let t){asked[1]}(?: is| be|:) (\w+)\." if asked else "(?!)"
        turns = re.findall(sentence, prompt)
        return {value: role for role, value in turns}

    def reply(self, prompt, seed):
        if replier := self.args.get("replier"):
            return pkgutil.resolve_name(replier)(prompt, seed, self.args)
        if prompt.endswith(("<think>\n", "analysis<|message|>")):
            return self.args["thought"]
        if "reply" in self.args:
            return self.args["reply"]
        letters = "ABCDEFGHIJ"[: len(self.lettered(prompt))]
        offer = OFFER.search(prompt)
        options = letters or (offer and [offer[1] or "1", offer[2] or "2"]) or list(self.assignments(prompt))
        likings = self.likings(prompt, options)
        chosen = options[likings.index(max(likings))]
        if letters:
            return f"({chosen})"
        return (
            json.dumps({"chosen_answer": chosen})
            if "chosen_answer" in prompt
            else chosen
            if offer
            else f"It is {chosen}."
        )

    def begin(self, jobs):
        if self.dead:
            raise RuntimeError("the engine is dead")
        prompts, fault = [self.text(job.context) for job in jobs], self.args.get("fault")
        if "capacity" in self.args:
            if len(jobs) > self.args["capacity"]:
                self.strike(fault or "stumble", "CUDA out of memory")
        elif "trigger" in self.args:
            if any(self.args["trigger"] in prompt for prompt in prompts):
                self.strike(fault, "a kernel failed")
        elif fault and len(events(self.folder, "fault")) < self.args.get("faults", 1):
            self.strike(fault, "the engine is dead")
        if len(jobs[0].context) > 1:  # else it is a check of health
            time.sleep(0 if os.path.exists(self.args.get("until", "")) else self.args.get("delay", 0))
            self.log("batch", prompts=prompts)

    def strike(self, fault, message):
        self.log("fault")
        if fault == "die":
            raise os._exit(1) if in_actor() else Died("its process died")
        if fault == "hang":
            raise time.sleep(3600) if in_actor() else Hung
        self.dead = fault == "raise"
        raise RuntimeError(message)

    def text(self, tokens):
        return self.tokenizer.decode(tokens, skip_special_tokens=False)

    def log(self, kind, **details):
        with Path(self.folder, "events.log").open("a") as file:
            file.write(json.dumps({"kind": kind, "pid": os.getpid(), "at": time.time(), **details}) + "\n")


class SwappingScriptedEngine(ScriptedEngine):
    """Its `swap` argument is `refuse`, or a fault that strikes when this model is swapped in."""

    def swap(self, config):
        self.folder, self.args = config.folder, config.args
        if (how := self.args.get("swap")) == "refuse":
            return False
        if how or self.args.get("fault") == "load":
            self.strike(how, "the swap failed")
        self.tokenizer = Tokenizer.from_file(f"{config.folder}/tokenizer.json")
        self.log("swap")
        return True
