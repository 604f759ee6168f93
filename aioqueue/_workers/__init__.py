"""What users declare: workers, their options, and the services that they need."""
