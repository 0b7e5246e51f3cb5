# The default: the built-in monitor checks prompts and replies.
version: 1
monitors:
  builtin: {kind: builtin}
input: {monitor: builtin}
output: {monitor: builtin}
