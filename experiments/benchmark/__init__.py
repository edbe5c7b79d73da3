"""Decision problems with logs and true returns, and a resumable runner. See docs/benchmark.md."""
