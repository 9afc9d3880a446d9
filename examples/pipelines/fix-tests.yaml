# yaml-language-server: $schema=../../config/pipeline.schema.json
# Mends each failing test file in a worktree of its own, and lands what still passes once merged.
# Try it in a copy of calculator/ that is a git repository.
inputs:
  tests: { default: "tests/*.sh", description: a glob of test scripts }
steps:
  tests:
    for_each: { glob: "{{ inputs.tests }}" }
    run: sh {{ item.path }} 2>&1 || echo FAILED
    idempotent: true
  fix:
    for_each: "{{ steps.tests.rows }}"
    as: test
    when: test.output is endingwith('FAILED')
    tools: [read_file, search, edit_file, write_file, shell]
    prompt: |
      `sh {{ test.item.path }}` fails: {{ test.output }}
      Mend the code, not the test. End with one line that says what you changed.
    worktree: true
    check: { run: "sh {{ test.item.path }}" }
    merge: true
