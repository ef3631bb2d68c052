"""ClassAds, and what a job's ad says."""
