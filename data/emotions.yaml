name: emotions
benchmark: {name: passkey, length: 400, rows: 20}
models:
  task: hf:HuggingFaceTB/SmolLM2-360M-Instruct
steering:
  concepts: [anger, fear, happiness]
  intensities: [0.25, 0.5, 1]
