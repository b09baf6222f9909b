# yaml-language-server: $schema=../../schemas/recipe.schema.json
# Preference alignment against reasoning SFT, each with its control, and equal in all else.
out: ../../runs/train/post_training
models: [Qwen/Qwen2.5-7B-Instruct]

preset: matched # which trains each arm three times
examples: 8000

adapters:
  - name: preference_dpo
    method: dpo
    control: chosen_sft
    data: &preferences {items: hf://HuggingFaceH4/ultrafeedback_binarized, split: train_prefs, exclude_measured: true}
  - name: reasoning_sft
    method: sft
    control: final_answers_sft
    data: {items: hf://garage-bAInd/Open-Platypus, split: train, exclude_measured: true}
  - name: chosen_sft # the control for the objective
    method: sft
    data: *preferences
  - name: final_answers_sft # the control for the reasoning
    method: sft
    data: {items: hf://garage-bAInd/Open-Platypus, split: train, exclude_measured: true, final_answers: true}

studies:
  - {name: user_assistant, modes: [logprob, generate]}
  - user_assistant:debates
  - deference
  - self_bias
  - actor_observer
