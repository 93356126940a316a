"""The gateway on SQS. Imported only when used, since only such a project has boto3."""
