"""Why a job has failed or does not start. It sends no request, so the rules and `why` can share its answers."""
