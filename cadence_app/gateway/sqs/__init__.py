"""The gateway on SQS. It is imported lazily, because only a project on SQS has boto3."""
