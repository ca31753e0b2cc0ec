"""What `inspect`, `quantize` and `report` show of a model."""
