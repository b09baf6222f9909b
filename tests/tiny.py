"""Tiny tokenizers, templates and random-weight models."""

import json
from pathlib import Path

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"

_TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
CHATML = _TURNS + "{{ '<|im_start|>assistant\\n' }}"
TRIMMING = CHATML.replace("m.content", "m.content | trim")
WITH_BOS = "{{ bos_token }}" + CHATML
DATED = "<|im_start|>system\nToday is {{ strftime_now('%d %b %Y') }}.<|im_end|>\n" + CHATML
NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}" + CHATML
DROPS_SYSTEM = CHATML.replace("in messages", "in messages if m.role != 'system'")
STRICT = (
    "{% for m in messages if m.role != 'system' %}{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}"
    "{{ raise_exception('Roles must alternate') }}{% endif %}{% endfor %}"
)
ALTERNATING = STRICT + (
    "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}"
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }}[/INST]"
    "{% else %} {{ m.content }}{{ eos_token }}{% endif %}{% endfor %}"
)
THINKS_BY_CHOICE = CHATML + "{% if not enable_thinking %}<think>\n\n</think>\n\n{% endif %}"
ALWAYS_THINKS = CHATML + "{{ '<think>\\n' }}"
CHANNELS = (
    "{% for m in messages %}<|start|>{{ m.role }}{% if m.role == 'assistant' %}<|channel|>final{% endif %}"
    "<|message|>{{ m.content }}<|end|>{% endfor %}<|start|>assistant"
)

SPECIAL = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|start|>", "<|end|>", "<|channel|>", "<|message|>"]
ADDED = ["[INST]", "[/INST]", "<think>", "</think>"]  # control tokens that are not marked special
VOCABULARY = 384

_TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
_QWEN_TOWER = {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 1, "out_hidden_size": 64}
_QWEN_TEXT = {
    "hidden_size": 128,
    "head_dim": 32,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [6, 5, 5]},
}
WRAPPERS = {
    "gemma3": ({}, _TOWER),
    "mistral3": ({"model_type": "mistral"}, _TOWER | {"model_type": "pixtral", "head_dim": 16}),
    "llava": ({"model_type": "llama"}, _TOWER | {"model_type": "clip_vision_model"}),
    "qwen2_5_vl": (_QWEN_TEXT, _QWEN_TOWER),
    "qwen3_vl": (_QWEN_TEXT, _QWEN_TOWER | {"deepstack_visual_indexes": []}),
    "qwen3_5": (
        {
            "layer_types": ["linear_attention", "full_attention"],
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 2,
        },
        _QWEN_TOWER,
    ),
}
"""Multimodal architectures: what their text part needs, and their vision tower."""


def make_tokenizer(kind="bytes"):
    """`bytes` is in GPT-2's manner; `metaspace` in SentencePiece's, and adds a BOS if asked to."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

    space = "Ġ" if kind == "bytes" else "▁"
    if kind == "bytes":
        alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    else:
        alphabet = [space, *(chr(code) for code in range(33, 127)), *(f"<0x{n:02X}>" for n in range(256))]
    merges = [(space, "r"), (f"{space}r", "e"), (f"{space}re", "d"), (space, "b"), ("i", "s"), (space, "is")]
    tokens = [*SPECIAL[:2], *alphabet, *(a + b for a, b in merges)]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, byte_fallback=kind != "bytes"))
    if kind == "bytes":
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
        tokenizer.decoder = decoders.Sequence(
            [
                decoders.Replace(space, " "),
                decoders.ByteFallback(),
                decoders.Fuse(),
                decoders.Strip(" ", 1, 0),
            ]
        )
        tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens(ADDED)
    return tokenizer


def write_tokenizer(folder, template=CHATML, kind="bytes"):
    folder.mkdir(parents=True, exist_ok=True)
    make_tokenizer(kind).save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"chat_template": template}))


def write_stub(folder, template=CHATML, kind="bytes", weights=0.0, **config):
    """A model folder for the scripted engine, which reads no weights."""
    import numpy as np
    from safetensors.numpy import save_file

    write_tokenizer(folder, template, kind)
    config = {"model_type": "llama", "max_position_embeddings": 4096, "eos_token_id": 1} | config
    (folder / "config.json").write_text(json.dumps(config))
    save_file({"weight": np.full(3, weights)}, folder / "model.safetensors")
    return folder


def auto_class(config):
    import transformers

    wrapped = config.model_type in WRAPPERS
    return transformers.AutoModelForImageTextToText if wrapped else transformers.AutoModelForCausalLM


def write_model(folder: Path, model_type="llama", template=CHATML, **overrides):
    """A real model of this architecture, with random weights large enough for context to matter."""
    import torch
    import transformers

    shape = {
        "vocab_size": VOCABULARY,
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "max_position_embeddings": 4096,
        "initializer_range": 0.15,
        "bos_token_id": 0,
        "eos_token_id": 1,
        "pad_token_id": 1,
    } | overrides
    if model_type in WRAPPERS:
        text, vision = WRAPPERS[model_type]
        shape = {"text_config": shape | text, "vision_config": dict(vision), "initializer_range": 0.15}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **shape)
    auto_class(config).from_config(config).save_pretrained(folder)
    write_tokenizer(folder, template)
    return folder


def write_adapter(folder: Path, base, save_embeddings=False, **lora):
    """A LoRA adapter as PEFT saves it, with random weights."""
    import peft
    import torch
    import transformers

    torch.manual_seed(0)
    model = auto_class(transformers.AutoConfig.from_pretrained(base)).from_pretrained(base)
    config = peft.LoraConfig(**{"r": 4, "lora_alpha": 12, "target_modules": "all-linear"} | lora)
    model = peft.get_peft_model(model, config)
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.05)
    model.save_pretrained(folder, save_embedding_layers=save_embeddings)
    return folder


def edit_json(path: Path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
