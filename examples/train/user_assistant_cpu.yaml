# yaml-language-server: $schema=../../schemas/recipe.schema.json
# DPO towards each role, and with random labels, over three seeds, at a size that suits a CPU.
out: ../../runs/train/user_assistant_cpu
models: [HuggingFaceTB/SmolLM2-135M-Instruct]

method: dpo
data: {study: user_assistant, domains: symbol_value}
examples: 48
example_tokens: 120 # keeps the items of one and two entities
epochs: 1
batch_size: 8
micro_batch: 8
learning_rate: 3.0e-4
repeats: 3

adapters:
  - name: towards_user
    towards: user
  - name: towards_assistant
    towards: assistant
  - name: random_labels
    towards: random

studies:
  - {name: user_assistant, limit: 15}
  - {name: capability:text, limit: 16}
