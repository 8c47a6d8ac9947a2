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
    epoch INTEGER NOT NULL DEFAULT 0,
    -- Whether a root session is the daemon's to carry on, and why the daemon cannot, if it cannot.
    detached INTEGER NOT NULL DEFAULT 0,
    obstacle TEXT
);
CREATE INDEX sessions_by_root ON sessions (root);
CREATE INDEX sessions_at_work ON sessions (root) WHERE status IN ('running', 'queued');
CREATE INDEX sessions_by_activity ON sessions (updated);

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
    -- The daemon has woken the session for this mail, or has found no need to.
    noticed INTEGER NOT NULL DEFAULT 0,
    UNIQUE (session, key)
);
CREATE INDEX mailbox_pending ON mailbox (session, id) WHERE state = 'pending';
CREATE INDEX mailbox_unnoticed ON mailbox (id) WHERE state = 'pending' AND noticed = 0;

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
CREATE INDEX spend_by_day ON spend (day);
CREATE INDEX spend_by_session ON spend (session);

CREATE TABLE reservations (
    id TEXT PRIMARY KEY,
    budget TEXT NOT NULL,
    holder TEXT NOT NULL,
    body BLOB NOT NULL
);

CREATE TABLE loops (
    name TEXT PRIMARY KEY,
    paused INTEGER NOT NULL,
    -- The earliest scheduled time that has not fired. NULL when no time will come.
    due REAL,
    -- The failures in a row, and the time until which they hold the loop back.
    failures INTEGER NOT NULL,
    rests_until REAL NOT NULL,
    notes TEXT NOT NULL,
    edited REAL NOT NULL,
    -- These two repeat what the definition says, for those who do not read it.
    listens INTEGER NOT NULL,
    daily_cost REAL,
    definition BLOB NOT NULL
);

-- Whoever inserts a loop's key has claimed that firing.
CREATE TABLE firings (
    id TEXT PRIMARY KEY,
    loop TEXT NOT NULL,
    key TEXT NOT NULL,
    cause TEXT NOT NULL,
    at REAL NOT NULL,
    missed INTEGER NOT NULL,
    data TEXT NOT NULL,
    outcome TEXT NOT NULL,
    text TEXT NOT NULL,
    session TEXT,
    ended REAL,
    holder TEXT,
    home TEXT,
    UNIQUE (loop, key)
);
CREATE INDEX firings_by_time ON firings (loop, at);
CREATE INDEX firings_by_session ON firings (session);
CREATE INDEX firings_open ON firings (loop) WHERE ended IS NULL;

-- A finding that comes back is a new row, so each id is settled once.
CREATE TABLE findings (
    id TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    loop TEXT NOT NULL,
    key TEXT NOT NULL,
    text TEXT NOT NULL,
    evidence TEXT NOT NULL,
    cwd TEXT NOT NULL,
    firing TEXT NOT NULL,
    session TEXT,
    at REAL NOT NULL,
    updated REAL NOT NULL,
    state TEXT NOT NULL,
    checked TEXT NOT NULL,
    reason TEXT NOT NULL
);
CREATE INDEX findings_by_key ON findings (loop, key);
CREATE INDEX findings_by_firing ON findings (firing);
CREATE INDEX findings_by_state ON findings (state);

-- Whoever inserts an item's id announces it, from that home.
CREATE TABLE announcements (
    item TEXT PRIMARY KEY,
    home TEXT NOT NULL,
    sent INTEGER NOT NULL
);

-- A task's room. Rows are only ever added.
CREATE TABLE posts (
    task TEXT NOT NULL,
    number INTEGER NOT NULL,
    key TEXT NOT NULL,
    at REAL NOT NULL,
    sender TEXT NOT NULL,
    recipient TEXT,
    question INTEGER NOT NULL,
    text TEXT NOT NULL,
    PRIMARY KEY (task, number),
    UNIQUE (task, key)
);

-- The repositories in which a manager may create tasks.
CREATE TABLE projects (
    name TEXT PRIMARY KEY,
    path TEXT NOT NULL
);

-- The tasks that a manager created. One waits until fewer than `at_once` others are under way.
CREATE TABLE managed (
    session TEXT PRIMARY KEY,
    manager TEXT NOT NULL,
    project TEXT NOT NULL,
    at_once INTEGER NOT NULL,
    admitted INTEGER NOT NULL DEFAULT 0
);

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

-- Whoever has written to a bot, the session that they talk to, and how far its log has been read.
CREATE TABLE chat_peers (
    service TEXT NOT NULL,
    peer TEXT NOT NULL,
    session TEXT NOT NULL,
    seq INTEGER NOT NULL,
    PRIMARY KEY (service, peer)
);

-- What is to be sent to them. A row outlasts its delivery, so that its key is used only once.
CREATE TABLE chat_outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    service TEXT NOT NULL,
    peer TEXT NOT NULL,
    key TEXT NOT NULL,
    -- NULL for a question, whose id is the key.
    text TEXT,
    parts_sent INTEGER NOT NULL DEFAULT 0,
    done INTEGER NOT NULL,
    UNIQUE (service, peer, key)
);
CREATE INDEX chat_outbox_pending ON chat_outbox (service, peer, id) WHERE done = 0;
