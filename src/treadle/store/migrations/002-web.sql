-- Paired browsers, and the links that pair one. Only the hashes of secrets are kept.
CREATE TABLE devices (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    created REAL NOT NULL,
    seen REAL NOT NULL,
    cookie TEXT NOT NULL UNIQUE,
    proof TEXT NOT NULL
);

-- Whoever deletes a row has used its link.
CREATE TABLE pairings (
    code TEXT PRIMARY KEY,
    expires REAL NOT NULL
);

CREATE INDEX sessions_by_activity ON sessions (updated);
CREATE INDEX spend_by_session ON spend (session);
