"""All that runs beside one device. Takes plain data, returns plain data, and knows nothing of Ray."""
