"""Storage for a mirror: a folder, an S3 bucket, or a web server for reading."""
