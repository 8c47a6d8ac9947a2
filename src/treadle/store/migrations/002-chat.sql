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
