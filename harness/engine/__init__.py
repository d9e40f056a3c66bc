"""The one loop under every check: plan, run, judge, filter known failures, shrink, report."""
