CREATE TABLE events (
    session TEXT NOT NULL,
    seq INTEGER NOT NULL,
    at REAL NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (session, seq)
);

-- Apart from the lease, a row repeats what the log says, so that a listing reads no logs.
CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    parent TEXT,
    root TEXT NOT NULL,
    origin TEXT,
    title TEXT NOT NULL,
    -- A title that the user gave, in folded case. It finds the session as its id does.
    name TEXT UNIQUE,
    cwd TEXT NOT NULL DEFAULT '',
    settings BLOB,
    status TEXT NOT NULL DEFAULT 'stopped',
    text TEXT NOT NULL DEFAULT '',
    resumable INTEGER NOT NULL DEFAULT 0,
    run INTEGER NOT NULL DEFAULT 0,
    run_seq INTEGER NOT NULL DEFAULT 0,
    seq INTEGER NOT NULL DEFAULT 0,
    created REAL NOT NULL,
    updated REAL NOT NULL,
    holder TEXT,
    epoch INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX sessions_by_root ON sessions (root);

-- The state as of a session's latest compaction. The log can always rebuild it.
CREATE TABLE checkpoints (
    session TEXT PRIMARY KEY,
    seq INTEGER NOT NULL,
    checksum BIGINT NOT NULL,
    body BLOB NOT NULL
);

-- What a search reads, in folded case: a small part of the log. Row 0 is the session's name.
CREATE TABLE said (
    session TEXT NOT NULL,
    seq INTEGER NOT NULL,
    text TEXT NOT NULL
);
CREATE INDEX said_by_session ON said (session);

-- A row outlasts its delivery, so that its key still lands only once.
CREATE TABLE mailbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    session TEXT NOT NULL,
    key TEXT NOT NULL,
    type TEXT NOT NULL,
    at REAL NOT NULL,
    body BLOB,
    state TEXT NOT NULL DEFAULT 'pending',
    UNIQUE (session, key)
);
CREATE INDEX mailbox_pending ON mailbox (session, id) WHERE state = 'pending';

-- The questions that nobody has answered. Whoever deletes a row has settled it.
CREATE TABLE questions (
    id TEXT PRIMARY KEY,
    session TEXT NOT NULL,
    root TEXT NOT NULL,
    at REAL NOT NULL,
    body BLOB NOT NULL
);
CREATE INDEX questions_by_root ON questions (root);

CREATE TABLE jobs (
    session TEXT NOT NULL,
    id TEXT NOT NULL,
    at REAL NOT NULL,
    body BLOB NOT NULL,
    outcome TEXT,
    PRIMARY KEY (session, id)
);

CREATE TABLE spend (
    budget TEXT NOT NULL,
    session TEXT NOT NULL,
    day TEXT NOT NULL,
    model TEXT NOT NULL,
    project TEXT NOT NULL,
    requests INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cost_usd REAL NOT NULL,
    unpriced INTEGER NOT NULL,
    estimated INTEGER NOT NULL,
    PRIMARY KEY (budget, session, day, model)
);

CREATE TABLE reservations (
    id TEXT PRIMARY KEY,
    budget TEXT NOT NULL,
    holder TEXT NOT NULL,
    body BLOB NOT NULL
);
