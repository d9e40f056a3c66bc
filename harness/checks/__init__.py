"""The one path: a case meets the oracle and a kernel, and a failure is shrunk, explained and saved."""
