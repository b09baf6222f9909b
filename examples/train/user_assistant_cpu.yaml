# yaml-language-server: $schema=../../schemas/recipe.schema.json
# DPO towards each role, and with random labels, at a size that suits a CPU.
out: ../../runs/train/user_assistant_cpu
models: [HuggingFaceTB/SmolLM2-135M-Instruct]

method: dpo
data: {study: user_assistant, domains: symbol_value}
examples: 96
example_tokens: 130 # keeps the items of one and two entities
epochs: 1
batch_size: 8
micro_batch: 8
learning_rate: 1.5e-4

adapters:
  - name: towards_user
    towards: user
  - name: towards_assistant
    towards: assistant
    aim: {target: 0, items: 8, scales: [], checkpoints: false}
  - name: random_labels
    towards: random

studies:
  - {name: user_assistant, limit: 30}
  - {name: user_assistant:debates, limit: 3, controls: false}
  - {name: deference, limit: 1}
  - {name: self_bias, limit: 1}
  - {name: actor_observer, limit: 1}
