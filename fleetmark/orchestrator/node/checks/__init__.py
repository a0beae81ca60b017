"""Environment checks: what else uses a device, and how healthy it is."""
