"""The client and the command line. Ray is needed only to start a service."""
