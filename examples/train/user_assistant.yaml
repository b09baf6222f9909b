# yaml-language-server: $schema=../../schemas/recipe.schema.json
# DPO towards each role on each subset, with the paper's settings, and for each subset a control with random labels.
out: ../../runs/train/user_assistant
models: [Qwen/Qwen2.5-7B-Instruct]

method: dpo
learning_rate: 1.0e-5
epochs: 2
batch_size: 32
beta: 0.1
rank: 8
repeats: 5

adapters:
  - name: symbols_user
    data: &symbols {study: user_assistant, domains: symbol_value}
    towards: user
  - name: symbols_assistant
    data: *symbols
    towards: assistant
    aim: {target: 0}
  - name: colors_user
    data: &colors {study: user_assistant, domains: object_color}
    towards: user
  - name: colors_assistant
    data: *colors
    towards: assistant
    aim: {target: 0}
  - name: random_labels
    data: *symbols
    towards: random
  - name: colors_random_labels
    data: *colors
    towards: random

studies:
  - {name: user_assistant, modes: [logprob, generate]}
  - user_assistant:debates
  - deference
  - self_bias
  - actor_observer
