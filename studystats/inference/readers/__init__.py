"""Multi-reader multi-case statistics: performance, its Obuchowski-Rockette analysis, and agreement."""
