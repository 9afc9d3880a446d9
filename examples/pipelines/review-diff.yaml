# yaml-language-server: $schema=../../config/pipeline.schema.json
# Reviews a git diff from several angles at once, and lists every finding in one table.
inputs:
  base: { default: HEAD, description: what to compare the working tree with }
  angles: { default: [correctness, security, tests, naming] }
steps:
  diff:
    run: git diff --end-of-options {{ inputs.base }}
    idempotent: true
  findings:
    when: steps.diff.output
    for_each: "{{ inputs.angles }}"
    as: angle
    tools: [read_file, search]
    prompt: |
      Review this diff for {{ angle }} alone. List only what you would block it for.

      {{ steps.diff.output }}
    returns: { findings: [{ file: string, line: integer, problem: string }] }
    flatten: findings
    save: findings.csv
