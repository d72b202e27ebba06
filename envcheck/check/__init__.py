"""The pipeline that the commands and the API share."""
