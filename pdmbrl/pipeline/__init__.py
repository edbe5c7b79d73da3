"""What the commands that read records do, stage by stage."""
