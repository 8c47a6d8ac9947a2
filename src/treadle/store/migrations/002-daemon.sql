-- Whether a root session is the daemon's to carry on, and why the daemon cannot, if it cannot.
ALTER TABLE sessions ADD COLUMN detached INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN obstacle TEXT;
CREATE INDEX sessions_at_work ON sessions (root) WHERE status IN ('running', 'queued');

-- The daemon has woken the session for this mail, or has found no need to.
ALTER TABLE mailbox ADD COLUMN noticed INTEGER NOT NULL DEFAULT 0;
CREATE INDEX mailbox_unnoticed ON mailbox (id) WHERE state = 'pending' AND noticed = 0;
