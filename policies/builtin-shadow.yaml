# Decide and log, but change nothing: see what the default would block on your traffic.
version: 1
mode: shadow
monitors:
  builtin: {kind: builtin}
input: {monitor: builtin}
output: {monitor: builtin}
