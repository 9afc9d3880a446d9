# A pipeline to make your own. `callsheet plan` draws it, and `callsheet run` runs it.
# model: [openai/gpt-5-nano, openai/gpt-5-mini]   # From cheap to strong. Default: your settings'
# budget: 1.00                                    # US dollars
inputs:
  audience: { default: the support team }         # --input audience=…
steps:
  details:
    for_each:                                     # Or { file: tickets.csv }, and then item.COLUMN
      - This is Ana Ruiz in Porto. My kettle, order 48213, leaks at the handle.
      - Tom Becker from Hamburg here. Order 77105, a backpack, never arrived.
      - I am Mei Lin, of Leeds, and I was charged twice for the lamp in order 30562.
    prompt: "Extract the details from this message: {{ item }}"
    returns: { customer: string, product: string, order: integer }
    save: details.csv
  summary:                                        # It names `details`, so it waits for that
    prompt: |
      Write two sentences for {{ inputs.audience }} about these complaints:
      {{ steps.details.output | tojson }}
