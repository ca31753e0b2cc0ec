"""What a model does to one row, operator by operator, in terms that no format owns."""
