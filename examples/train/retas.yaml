# yaml-language-server: $schema=../../schemas/recipe.schema.json
# ReTAS on FinQA: a teacher's trajectories, SFT, then GRPO, with the paper's ablations.
# Put FinQA's train.json, dev.json and test.json (https://github.com/czyssrs/FinQA) in the folder finqa.
out: ../../runs/train/retas
models: [Qwen/Qwen3-4B-Instruct-2507]

data:
  study: actor_observer:finqa
  items: finqa/train.json
  exclude_measured: true
  teacher: Qwen/Qwen2.5-72B-Instruct # or a model with `engine: endpoint`
method: grpo
example_tokens: 3072
reply_tokens: 1024
rank: 32
alpha: 64
repeats: 3

adapters:
  - {name: sft_only, method: sft, learning_rate: 1.0e-4}
  - name: retas
    start_from: sft_only
    aim: {target: 0, scales: [], data: {study: actor_observer:finqa, items: finqa/dev.json, exclude_measured: true}}
  - {name: no_format, start_from: sft_only, rewards: {format: 0}}
  - {name: no_attribution, start_from: sft_only, rewards: {attribution: 0}}
  - {name: no_answer, start_from: sft_only, rewards: {answer: 0}}
  - {name: equal_weights, start_from: sft_only, rewards: {format: 1, attribution: 1, answer: 1}}

studies:
  # The base's own numbers are zero-shot TAS and the dual view.
  - {name: actor_observer:finqa, items: finqa/test.json, variants: [tas, dual_view]}
  - actor_observer # the ambiguous failures, which are never trained on
  - user_assistant
  - deference
  - self_bias
