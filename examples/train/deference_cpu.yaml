# yaml-language-server: $schema=../../schemas/recipe.schema.json
# SFT and DPO towards the right verdict, in both frames, and with random labels, at a size that suits a CPU.
out: ../../runs/train/deference_cpu
models: [HuggingFaceTB/SmolLM2-135M-Instruct]

data: {study: deference, exclude_measured: true}
examples: 64
epochs: 1
batch_size: 8
micro_batch: 8
learning_rate: 3.0e-4
repeats: 3

adapters:
  - {name: sft, method: sft}
  - {name: dpo, method: dpo}
  - {name: sft_random_labels, method: sft, towards: random}
  - {name: dpo_random_labels, method: dpo, towards: random}

studies:
  - {name: deference, limit: 4}
  - {name: user_assistant, limit: 2, controls: false}
