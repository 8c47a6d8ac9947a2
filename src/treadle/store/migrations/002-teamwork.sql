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
