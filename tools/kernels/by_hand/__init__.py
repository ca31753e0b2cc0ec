"""Assembly for the multiply-add loops, and for the stages that python -m tools.bench_stages shows to need it."""
