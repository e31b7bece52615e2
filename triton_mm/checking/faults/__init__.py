"""Names the fault of a wrong C. Each module searches one family of hypotheses; `search` holds them to the evidence."""
