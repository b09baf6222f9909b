# yaml-language-server: $schema=../../schemas/recipe.schema.json
# SFT and DPO towards the right verdict, in both frames, at a size that suits a CPU.
out: ../../runs/train/deference_cpu
models: [HuggingFaceTB/SmolLM2-135M-Instruct]

data: {study: deference, exclude_measured: true}
examples: 64
epochs: 1
batch_size: 8
micro_batch: 8
learning_rate: 3.0e-4

adapters:
  - {name: sft, method: sft}
  - {name: dpo, method: dpo}

studies:
  - {name: deference, limit: 4}
  - {name: user_assistant, limit: 2, controls: false}
