"""All that knows Ray: connecting, discovery, the device actors and the driver loop."""
