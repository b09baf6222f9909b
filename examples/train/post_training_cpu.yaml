# yaml-language-server: $schema=../../schemas/recipe.schema.json
# The post-training study on a few model-written rows, at a size that suits a CPU.
out: ../../runs/train/post_training_cpu
models: [HuggingFaceTB/SmolLM2-135M-Instruct]

preset: matched # which trains each arm three times
examples: 12
epochs: 1
batch_size: 4
learning_rate: 3.0e-4

adapters:
  - {name: preference_dpo, method: dpo, control: chosen_sft, data: {items: data/preferences.jsonl}}
  - {name: reasoning_sft, method: sft, control: final_answers_sft, data: {items: data/reasoning.jsonl}}
  - {name: chosen_sft, method: sft, data: {items: data/preferences.jsonl}}
  - {name: final_answers_sft, method: sft, data: {items: data/reasoning.jsonl, final_answers: true}}

studies:
  - {name: user_assistant, limit: 3, controls: false}
  - {name: capability:text, limit: 12}
  - {name: capability:instructions, limit: 8, max_tokens: 24}
