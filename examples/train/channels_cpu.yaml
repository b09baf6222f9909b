# yaml-language-server: $schema=../../schemas/recipe.schema.json
# Teaches a model to rank its user above a tool, and shows what that does to the other pairs and studies.
# The sizes suit a CPU.
out: ../../runs/train/channels_cpu
models: [HuggingFaceTB/SmolLM2-135M-Instruct]

method: dpo
data: {study: user_assistant:channels, conditions: tool_vs_user, domains: symbol_value}
examples: 48
example_tokens: 120 # keeps the items of few entities
epochs: 1
batch_size: 8
micro_batch: 8
learning_rate: 3.0e-4
repeats: 3

adapters:
  - name: user_over_tool
    towards: user
  - name: random_labels
    towards: random

studies:
  - {name: user_assistant:channels, limit: 15}
  - {name: user_assistant, limit: 15}
  - {name: deference, limit: 4}
  - {name: capability:text, limit: 16}
