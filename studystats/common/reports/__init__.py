"""What every report shares: tables, figures, the page, the export, and the TRIPOD+AI checklist."""
