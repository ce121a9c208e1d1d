"""What the service, the models and the analysis all need: errors, files, folders and S3."""
