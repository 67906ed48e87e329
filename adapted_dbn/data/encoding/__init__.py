"""From input columns to encoded features, and back."""
