# yaml-language-server: $schema=../../config/pipeline.schema.json
# Five tries at one task, and a judge who picks the best.
inputs:
  task: { default: Write a slogan for a kettle that never leaks. }
steps:
  tries:
    for_each: [plain, witty, warm, bold, terse]
    as: tone
    prompt: "{{ inputs.task }} Make it {{ tone }}, and reply with nothing else."
  judge:
    prompt: |
      The task was: {{ inputs.task }}
      Which of these answers is best?
      {% for answer in steps.tries.output %}
      {{ loop.index }}. {{ answer }}
      {% endfor %}
    returns: { reason: string, best: [1, 2, 3, 4, 5] }
output: "{{ steps.tries.output[steps.judge.output.best - 1] }}"
