# yaml-language-server: $schema=../../config/pipeline.schema.json
# Summarises each file of a repository, and reduces the summaries to one report.
inputs:
  files: { default: "examples/*.rs", description: a glob }
steps:
  files:
    for_each: { glob: "{{ inputs.files }}" }
    prompt: |
      Say in two sentences what this file is for. Begin with its path, {{ item.path }}.

      {{ item.text }}
  parts:
    # Each batch is as many summaries as fit the model's window.
    for_each: { batches: "{{ steps.files.output }}" }
    prompt: |
      Join these notes on files into one paragraph on what they do together.

      {{ item | join('\n\n') }}
  report:
    prompt: |
      Write a one-page guide to this repository for a newcomer, from these notes.

      {{ steps.parts.output | join('\n\n') }}
    save: report.md
