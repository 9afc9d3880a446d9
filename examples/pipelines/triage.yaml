# yaml-language-server: $schema=../../config/pipeline.schema.json
# Sorts tickets, and drafts a reply to each urgent one.
inputs:
  tickets: { default: examples/tickets.csv, description: a table with a text column }
steps:
  triage:
    for_each: { file: "{{ inputs.tickets }}" }
    prompt: "Classify this support ticket: {{ item.text }}"
    returns: { kind: [fault, delivery, billing, other], urgent: boolean, title: string }
    check: { expect: "output.title | length < 80" }
    save: triaged.csv
  replies:
    for_each: "{{ steps.triage.rows }}"
    as: row
    when: row.output.urgent
    prompt: |
      Draft a short, plain reply to this ticket. Promise nothing that it does not ask for.

      {{ row.item.text }}
