"""The run store's tables."""

FORMAT_VERSION = 2
"""In format 2 a prompt may hold the agent's own request, and a side may be the judge."""

SCHEMA = f"""
BEGIN;
CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE splits (scenario TEXT PRIMARY KEY, split TEXT NOT NULL);

-- prompt and token_ids are zlib-compressed JSON; token_ids is the weak model's.
CREATE TABLE states (
    key TEXT PRIMARY KEY, task TEXT NOT NULL, prompt BLOB NOT NULL, token_ids BLOB
);
CREATE TABLE requests (
    id INTEGER PRIMARY KEY, side TEXT NOT NULL, model TEXT,
    prompt_tokens INTEGER NOT NULL, completion_tokens INTEGER NOT NULL
);
-- Sample -1 is the greedy reply.
CREATE TABLE replies (
    state TEXT NOT NULL, side TEXT NOT NULL, sample INTEGER NOT NULL,
    request INTEGER NOT NULL, reply TEXT NOT NULL,
    PRIMARY KEY (state, side, sample)
);
-- A null effect marks an invalid reply.
CREATE TABLE effects (
    state TEXT NOT NULL, side TEXT NOT NULL, sample INTEGER NOT NULL, effect TEXT,
    PRIMARY KEY (state, side, sample)
);
-- Little-endian float32. Sample -1 is h(p), and the others are h(p, y) of weak samples.
-- A model in process also fills the sources "NAME blend" and "NAME confidence".
CREATE TABLE features (
    source TEXT NOT NULL, state TEXT NOT NULL, sample INTEGER NOT NULL, vector BLOB NOT NULL,
    PRIMARY KEY (source, state, sample)
);

CREATE TABLE steps (
    phase INTEGER NOT NULL, task TEXT NOT NULL, position INTEGER NOT NULL,
    state TEXT NOT NULL, side TEXT NOT NULL, sample INTEGER NOT NULL,
    PRIMARY KEY (phase, task, position)
);
-- An episode gets its row when it ends, with an error if it failed.
CREATE TABLE episodes (
    phase INTEGER NOT NULL, task TEXT NOT NULL, error TEXT, PRIMARY KEY (phase, task)
);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
