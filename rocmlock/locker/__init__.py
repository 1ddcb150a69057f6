"""From targets to locks: resolve, align the targets, acquire, compose."""
