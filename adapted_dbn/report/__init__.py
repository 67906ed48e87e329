"""The report's page, figures and exported tables."""
