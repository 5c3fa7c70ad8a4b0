"""Running a study: the web app and its server, invitations, status, backups and simulation."""
