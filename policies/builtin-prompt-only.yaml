# Only prompts are checked. Replies stream at the model's own pace.
version: 1
monitors:
  builtin: {kind: builtin}
input: {monitor: builtin}
