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

CREATE INDEX spend_by_day ON spend (day)
