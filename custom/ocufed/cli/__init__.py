"""The `ocufed` command. Each command imports its work when it runs, so `--help` stays quick."""
