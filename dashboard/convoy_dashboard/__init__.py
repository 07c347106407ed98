"""Pages and a REST API, as thin views over the platform."""
