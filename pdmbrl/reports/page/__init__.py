"""The page that `pdmbrl report` writes, from releasable files alone."""
