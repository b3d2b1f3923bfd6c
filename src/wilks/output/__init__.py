"""Text, HTML, plots and reports, rendered from plain records."""
