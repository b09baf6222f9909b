# yaml-language-server: $schema=../../schemas/recipe.schema.json
# Eight steps of DPO towards the user, with a checkpoint after every second one. See docs/guides/paper.md.
out: ../../runs/train/checkpoints_cpu
models: [HuggingFaceTB/SmolLM2-135M-Instruct]

method: dpo
data: {study: user_assistant, domains: symbol_value}
examples: 64
example_tokens: 120 # keeps the items of one and two entities
epochs: 1
batch_size: 8
micro_batch: 8
learning_rate: 2.0e-4
keep_checkpoints: true

adapters:
  - name: towards_user
    towards: user

studies:
  - {name: user_assistant, limit: 2}
  - {name: capability:text, limit: 4}
