"""A case that runs for its `duration`, checked call by call."""
