"""Jobs, their state machine, and the driver that sees an attempt through."""
