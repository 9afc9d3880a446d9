# yaml-language-server: $schema=../../config/pipeline.schema.json
# A writer and a reviewer take turns until the reviewer approves.
inputs:
  brief: { default: examples/pipelines/notes/release.md, description: a file of notes }
steps:
  brief:
    run: cat {{ inputs.brief }}
    idempotent: true
  text:
    repeat: { until: steps.review.output.approved, max: 4 }
    steps:
      draft:
        prompt: |
          Write an announcement of under 150 words from these notes.

          {{ steps.brief.output }}
          {% if previous.review %}
          Your last draft was: {{ previous.draft }}
          The reviewer asks for this: {{ previous.review.changes }}
          {% endif %}
      review:
        prompt: |
          Approve this announcement only if it is clear, and says nothing that the notes do not.

          Notes: {{ steps.brief.output }}
          Announcement: {{ steps.draft.output }}
        returns: { approved: boolean, changes: string }
    output: "{{ steps.draft.output }}"
