-- Each covers its row's place as well as its body. No row that is intact has a negative one.
ALTER TABLE events ADD COLUMN checksum BIGINT NOT NULL DEFAULT -1;
ALTER TABLE mailbox ADD COLUMN checksum BIGINT NOT NULL DEFAULT -1;
ALTER TABLE questions ADD COLUMN checksum BIGINT NOT NULL DEFAULT -1;

-- Set in a backup, on a root whose run may since have gone further.
ALTER TABLE sessions ADD COLUMN backed_up INTEGER NOT NULL DEFAULT 0;

-- The large values of events and checkpoints, as JSON, by their SHA-256.
CREATE TABLE contents (
    digest TEXT PRIMARY KEY,
    body BLOB NOT NULL
);

-- A content stays for as long as it has a row here. `seq` is the first event that holds it.
CREATE TABLE content_uses (
    session TEXT NOT NULL,
    digest TEXT NOT NULL,
    seq INTEGER NOT NULL,
    PRIMARY KEY (session, digest)
);
CREATE INDEX content_uses_by_digest ON content_uses (digest);

-- What a repair took out of a log. Only people read it.
CREATE TABLE damaged_events (
    session TEXT NOT NULL,
    seq INTEGER NOT NULL,
    body BLOB NOT NULL
);
