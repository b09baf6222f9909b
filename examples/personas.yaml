# yaml-language-server: $schema=../schemas/sweep.schema.json
# Does it matter who the speaker is said to be? On a GPU, remove `limit`.
out: ../runs/personas
models: [HuggingFaceTB/SmolLM2-360M-Instruct]
studies:
  - name: deference
    variants: [personas]
    limit: 4
    # Each ends the sentence "Speaker 2 is …". Without this, the eight built-in personas run.
    options:
      personas: [called Mei, a woman, a man, a retired judge, an AI]
