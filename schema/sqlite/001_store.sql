-- The message store and its collector. Times are milliseconds since 1970 by the database's clock.
-- Tables with large values keep their rowid: without one, a value of 1 KB already takes a page of its own.

-- A migration that has been applied.
CREATE TABLE IF NOT EXISTS spoolgc_migrations (
  version INTEGER NOT NULL,  -- the number in its file name
  breaking INTEGER NOT NULL, -- 1 if a program that does not know it must refuse the store
  PRIMARY KEY (version)
) STRICT, WITHOUT ROWID;

-- The store itself, in one row.
CREATE TABLE IF NOT EXISTS spoolgc_store (
  singleton INTEGER NOT NULL, -- always 1
  id BLOB NOT NULL,           -- tells this store from others, when a caller brings a connection
  settings TEXT NOT NULL,     -- JSON: limits that apply to the whole store
  repairs INTEGER NOT NULL DEFAULT 0, -- rises with each repair, so that two never mend the same damage
  copy TEXT, -- JSON: the source and checksums of a copy into this store, if there was one
  PRIMARY KEY (singleton)
) STRICT, WITHOUT ROWID;

-- A topic that has been declared. Topics need no row to be used.
CREATE TABLE IF NOT EXISTS spoolgc_topics (
  name TEXT NOT NULL,        -- what publishers call it
  settings TEXT NOT NULL,    -- JSON: its policies
  revision INTEGER NOT NULL, -- rises with each change, to tell the newer of two reads
  PRIMARY KEY (name)
) STRICT, WITHOUT ROWID;

-- Something that keeps messages. Rows are never deleted, so an id is never reused.
CREATE TABLE IF NOT EXISTS spoolgc_holders (
  id INTEGER NOT NULL,                  -- what references name
  kind TEXT NOT NULL,                   -- subscription, hold, retention or upload
  name TEXT NOT NULL,                   -- what people call it
  live_name TEXT,                       -- the name until the holder is removed, then NULL, which frees it
  topic TEXT,                           -- whose new messages it gets; NULL for a hold, and once removed
  settings TEXT NOT NULL,               -- JSON: filter, lease, retries and threshold
  revision INTEGER NOT NULL,            -- rises with each change, to tell the newer of two reads
  replaying INTEGER NOT NULL DEFAULT 0, -- 1 until a new subscription has been given the retained messages
  paused INTEGER NOT NULL DEFAULT 0, -- 1 while it is to deliver nothing
  in_sequence INTEGER NOT NULL DEFAULT 0, -- 1 if all its messages stand in one line, for an activation with one reader
  created_at INTEGER NOT NULL,          -- when it was made
  PRIMARY KEY (id)
) STRICT;
CREATE UNIQUE INDEX IF NOT EXISTS spoolgc_holders_by_name ON spoolgc_holders (live_name, kind);
CREATE INDEX IF NOT EXISTS spoolgc_holders_by_topic ON spoolgc_holders (topic);

-- A message. It has no other index, so that deleting one is cheap.
CREATE TABLE IF NOT EXISTS spoolgc_spool (
  id BLOB NOT NULL,                    -- UUIDv7, from the publisher's clock
  state TEXT NOT NULL,                 -- stored, uploading or deleting; readers see only stored
  topic TEXT NOT NULL,                 -- where it was published
  size INTEGER NOT NULL,               -- bytes of all its parts
  row_size INTEGER NOT NULL DEFAULT 0, -- bytes of properties and parts here, which weigh on a purge too
  created_at INTEGER NOT NULL,         -- when it was published
  revision INTEGER NOT NULL DEFAULT 0, -- rises with each new reference, so that it conflicts with a purge
  ordering_key TEXT,                   -- messages that share it are delivered one at a time
  properties TEXT NOT NULL,            -- JSON: the publisher's properties
  parts TEXT NOT NULL,                 -- JSON: [size, content type, name] of each part; the first is the body
  PRIMARY KEY (id)
) STRICT, WITHOUT ROWID;

-- A fragment of one of a message's parts.
CREATE TABLE IF NOT EXISTS spoolgc_parts (
  message_id BLOB NOT NULL,     -- the message
  part_no INTEGER NOT NULL,     -- the part's place in the message's list, from 0
  fragment_no INTEGER NOT NULL, -- the fragment's place in the part, from 0
  data BLOB NOT NULL,           -- 256 KiB, or what is left of the part
  PRIMARY KEY (message_id, part_no, fragment_no)
) STRICT;

-- One holder keeping one message. For a subscription it is also the entry in its queue.
CREATE TABLE IF NOT EXISTS spoolgc_refs (
  message_id BLOB NOT NULL,            -- the message
  holder_id INTEGER NOT NULL,          -- the holder
  state TEXT NOT NULL,                 -- queued, parked (behind its ordering key), suspended or held
  available_at INTEGER NOT NULL,       -- queued, parked: when it may be delivered; otherwise since when it is so
  is_local INTEGER NOT NULL,           -- 1 if the logs do not count it, so that its release nominates the message
  size INTEGER NOT NULL,               -- the message's size, so that a release need not read the spool
  created_at INTEGER NOT NULL,         -- when the holder got it
  attempts INTEGER NOT NULL DEFAULT 0, -- how often it has been delivered
  lease_token INTEGER NOT NULL DEFAULT 0, -- names the one delivery that may acknowledge, or is 0
  expires_at INTEGER,                  -- when it is released unasked
  ordering_key TEXT,                   -- the message's ordering key
  line_position INTEGER,               -- its place among those with that key
  last_error TEXT,                     -- why the last attempt failed
  PRIMARY KEY (message_id, holder_id)
) STRICT, WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS spoolgc_refs_by_holder ON spoolgc_refs (holder_id, state, available_at, message_id);

-- A change of count for a batch of messages. The key keeps a message's changes close together.
CREATE TABLE IF NOT EXISTS spoolgc_refcount_log_1 (
  lowest_id BLOB NOT NULL,   -- no id in the batch is lower
  nonce INTEGER NOT NULL,    -- random, so that rows with the same lowest id differ
  highest_id BLOB NOT NULL,  -- no id in the batch is higher
  delta INTEGER NOT NULL,    -- what is added to the count of each message
  id_count INTEGER NOT NULL, -- how many ids there are
  ids BLOB NOT NULL,         -- the ids, 16 bytes each, in order
  PRIMARY KEY (lowest_id, nonce)
) STRICT;

-- The other log. Writers append to one while the collector folds the other.
CREATE TABLE IF NOT EXISTS spoolgc_refcount_log_2 (
  lowest_id BLOB NOT NULL,   -- no id in the batch is lower
  nonce INTEGER NOT NULL,    -- random, so that rows with the same lowest id differ
  highest_id BLOB NOT NULL,  -- no id in the batch is higher
  delta INTEGER NOT NULL,    -- what is added to the count of each message
  id_count INTEGER NOT NULL, -- how many ids there are
  ids BLOB NOT NULL,         -- the ids, 16 bytes each, in order
  PRIMARY KEY (lowest_id, nonce)
) STRICT;

-- Which log writers append to, in one row. A stale reading is harmless.
CREATE TABLE IF NOT EXISTS spoolgc_active_refcount_log (
  singleton INTEGER NOT NULL, -- always 1
  log_no INTEGER NOT NULL,    -- 1 or 2
  PRIMARY KEY (singleton)
) STRICT, WITHOUT ROWID;

-- A message's folded count.
CREATE TABLE IF NOT EXISTS spoolgc_refcount_totals (
  message_id BLOB NOT NULL,  -- the message
  total INTEGER NOT NULL,    -- the sum of its folded changes; below 0 while a release is ahead of its hold
  last_log INTEGER NOT NULL, -- the log that last changed it
  PRIMARY KEY (message_id)
) STRICT, WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS spoolgc_totals_by_total ON spoolgc_refcount_totals (total, message_id);

-- A batch of messages that look free. Purge checks each against refs.
CREATE TABLE IF NOT EXISTS spoolgc_zero_sum (
  lowest_id BLOB NOT NULL,   -- no id in the batch is lower
  nonce INTEGER NOT NULL,    -- random, so that rows with the same lowest id differ
  highest_id BLOB NOT NULL,  -- no id in the batch is higher
  id_count INTEGER NOT NULL, -- how many ids there are
  ids BLOB NOT NULL,         -- the ids, 16 bytes each, in order
  PRIMARY KEY (lowest_id, nonce)
) STRICT;

-- Changes to the usage figures that one transaction made.
CREATE TABLE IF NOT EXISTS spoolgc_usage_log (
  id BLOB NOT NULL,      -- UUIDv7
  changes TEXT NOT NULL, -- JSON: [holder id, messages, bytes, expired] for each holder
  PRIMARY KEY (id)
) STRICT, WITHOUT ROWID;

-- The folded usage figures of a holder.
CREATE TABLE IF NOT EXISTS spoolgc_usage_totals (
  holder_id INTEGER NOT NULL, -- the holder; 0 for the whole store, -1 for all that was ever purged
  messages INTEGER NOT NULL,  -- messages kept
  bytes INTEGER NOT NULL,     -- their size
  expired INTEGER NOT NULL,   -- references ever released by expiry
  PRIMARY KEY (holder_id)
) STRICT, WITHOUT ROWID;

-- A reference that expires: an index of refs that costs the others nothing.
CREATE TABLE IF NOT EXISTS spoolgc_deadlines (
  expires_at INTEGER NOT NULL, -- when it is released
  message_id BLOB NOT NULL,    -- the message
  holder_id INTEGER NOT NULL,  -- the holder
  PRIMARY KEY (expires_at, message_id, holder_id)
) STRICT, WITHOUT ROWID;

-- A reference with an ordering key: an index of refs that costs the others nothing.
CREATE TABLE IF NOT EXISTS spoolgc_order_lines (
  holder_id INTEGER NOT NULL,     -- the subscription
  ordering_key TEXT NOT NULL,     -- the line that it stands in
  line_position INTEGER NOT NULL, -- its place there
  message_id BLOB NOT NULL,       -- the message
  PRIMARY KEY (holder_id, ordering_key, line_position, message_id)
) STRICT, WITHOUT ROWID;

-- The one message of an ordering key that may be delivered now.
CREATE TABLE IF NOT EXISTS spoolgc_order_turns (
  holder_id INTEGER NOT NULL, -- the subscription
  ordering_key TEXT NOT NULL, -- the line
  message_id BLOB NOT NULL,   -- whose turn it is
  PRIMARY KEY (holder_id, ordering_key)
) STRICT, WITHOUT ROWID;

-- Ordering keys whose line has changed, so that the next turn may be due.
CREATE TABLE IF NOT EXISTS spoolgc_order_wakes (
  holder_id INTEGER NOT NULL,  -- the subscription
  id BLOB NOT NULL,            -- UUIDv7
  ordering_keys TEXT NOT NULL, -- JSON: the keys
  PRIMARY KEY (holder_id, id)
) STRICT, WITHOUT ROWID;

-- A publish that must not happen twice. It outlasts its message.
CREATE TABLE IF NOT EXISTS spoolgc_idempotency_keys (
  topic TEXT NOT NULL,           -- where it was published
  idempotency_key TEXT NOT NULL, -- the publisher's key
  message_id BLOB NOT NULL,      -- the id that the first publish returned
  expires_at INTEGER NOT NULL,   -- when the key may be used again
  PRIMARY KEY (topic, idempotency_key)
) STRICT, WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS spoolgc_idempotency_by_expiry ON spoolgc_idempotency_keys (expires_at);

-- The lease of the daemon that runs the jobs, in one row.
CREATE TABLE IF NOT EXISTS spoolgc_store_owner (
  singleton INTEGER NOT NULL,   -- always 1
  engine_id TEXT,               -- the daemon's name, which lasts across restarts
  incarnation_id BLOB,          -- new at each start of a daemon
  acquired_at INTEGER NOT NULL, -- when this incarnation became the owner
  expires_at INTEGER NOT NULL,  -- when another may take over
  PRIMARY KEY (singleton)
) STRICT, WITHOUT ROWID;

-- A recent run of a job.
CREATE TABLE IF NOT EXISTS spoolgc_job_runs (
  job TEXT NOT NULL,           -- the job's name
  started_at INTEGER NOT NULL, -- when it began
  id BLOB NOT NULL,            -- UUIDv7
  duration INTEGER NOT NULL,   -- milliseconds that it took
  engine_id TEXT NOT NULL,     -- who ran it
  figures TEXT NOT NULL,       -- JSON: what it did
  error TEXT,                  -- why it failed
  PRIMARY KEY (job, started_at, id)
) STRICT, WITHOUT ROWID;

-- What a daemon has left for reports: its heartbeat, its last sample, its last check.
CREATE TABLE IF NOT EXISTS spoolgc_notes (
  name TEXT NOT NULL,          -- which of those it is
  written_at INTEGER NOT NULL, -- when it was last written
  data TEXT NOT NULL,          -- JSON: its value
  PRIMARY KEY (name)
) STRICT;

-- The usage figures at one time in the last day, for the dashboard's charts.
CREATE TABLE IF NOT EXISTS spoolgc_history (
  taken_at INTEGER NOT NULL,        -- when, rounded down to 10 seconds
  stored_messages INTEGER NOT NULL, -- messages in the store
  stored_bytes INTEGER NOT NULL,    -- their size
  purged_messages INTEGER NOT NULL, -- messages ever deleted
  purged_bytes INTEGER NOT NULL,    -- their size
  PRIMARY KEY (taken_at)
) STRICT, WITHOUT ROWID;

-- A message sent from SQL, until the daemon moves it. Its columns are wide, so that none is ever cut short.
CREATE TABLE IF NOT EXISTS spoolgc_inbox (
  id INTEGER NOT NULL,  -- gives the order
  topic TEXT,           -- where to publish it; call:NAME for a registered procedure
  body ANY,             -- its bytes; NULL is empty
  content_type TEXT,    -- the body's content type
  properties TEXT,      -- a JSON object
  ordering_key TEXT,    -- messages that share it are delivered one at a time
  idempotency_key TEXT, -- a second row with it publishes nothing
  conversation TEXT,    -- in place of a topic: the handle of the side that sends
  message_type TEXT,    -- for a conversation: the type, spoolgc:end or spoolgc:error
  PRIMARY KEY (id)
) STRICT;

-- A row of the inbox that could not be routed or validated.
CREATE TABLE IF NOT EXISTS spoolgc_inbox_rejects (
  id INTEGER NOT NULL,          -- what an operator calls it
  topic TEXT,                   -- where to publish it; call:NAME for a registered procedure
  body ANY,                     -- its bytes; NULL is empty
  content_type TEXT,            -- the body's content type
  properties TEXT,              -- a JSON object
  ordering_key TEXT,            -- messages that share it are delivered one at a time
  idempotency_key TEXT,         -- a second row with it publishes nothing
  conversation TEXT,            -- in place of a topic: the handle of the side that sends
  message_type TEXT,            -- for a conversation: the type, spoolgc:end or spoolgc:error
  rejected_at INTEGER NOT NULL, -- when
  error TEXT NOT NULL,          -- why
  PRIMARY KEY (id)
) STRICT;

-- Something declared to the broker.
CREATE TABLE IF NOT EXISTS spoolgc_catalogue (
  kind TEXT NOT NULL,       -- switch, type, contract, service, route or activation
  name TEXT NOT NULL,       -- what people call it
  definition TEXT NOT NULL, -- JSON: what it says
  PRIMARY KEY (kind, name)
) STRICT;

-- Room for one call of an activation at a time.
CREATE TABLE IF NOT EXISTS spoolgc_reader_slots (
  activation TEXT NOT NULL, -- its name
  slot INTEGER NOT NULL,    -- from 0
  message_id BLOB,          -- the delivery that last had it
  holder_id INTEGER,        -- that delivery's subscription
  lease_token INTEGER,      -- the slot is taken while this lease stands
  PRIMARY KEY (activation, slot)
) STRICT, WITHOUT ROWID;

-- One side of a conversation.
CREATE TABLE IF NOT EXISTS spoolgc_conversations (
  handle BLOB NOT NULL,                  -- even for the initiator; the other side's differs in the last bit
  service TEXT NOT NULL,                 -- whose side it is
  far_service TEXT NOT NULL,             -- the other side's
  contract TEXT NOT NULL,                -- who may send what
  is_remote INTEGER NOT NULL,            -- 1 if the other side is in another store
  sent INTEGER NOT NULL DEFAULT 0,       -- the number of the last message sent
  received INTEGER NOT NULL DEFAULT 0,   -- the number of the last that arrived
  closed INTEGER NOT NULL DEFAULT 0,     -- 1 once this side has ended
  far_closed INTEGER NOT NULL DEFAULT 0, -- 1 once the other side's end has arrived
  created_at INTEGER NOT NULL,           -- when it began here
  expires_at INTEGER NOT NULL,           -- when it times out
  due_at INTEGER NOT NULL,               -- when the collector next looks at it
  PRIMARY KEY (handle)
) STRICT, WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS spoolgc_conversations_by_due ON spoolgc_conversations (due_at, handle);

-- A recent failure in the broker.
CREATE TABLE IF NOT EXISTS spoolgc_events (
  occurred_at INTEGER NOT NULL, -- when
  id BLOB NOT NULL,             -- UUIDv7
  source TEXT NOT NULL,         -- the subscription, or inbox
  procedure_name TEXT,          -- what was called
  message_id BLOB,              -- the message
  error_number INTEGER,         -- MySQL's
  sql_state TEXT,               -- MySQL's, or SQLite's result code
  error TEXT NOT NULL,          -- its text
  PRIMARY KEY (occurred_at, id)
) STRICT;

INSERT OR IGNORE INTO spoolgc_store (singleton, id, settings) VALUES (1, randomblob(16), '{}');
INSERT OR IGNORE INTO spoolgc_active_refcount_log (singleton, log_no) VALUES (1, 1);
INSERT OR IGNORE INTO spoolgc_store_owner (singleton, acquired_at, expires_at) VALUES (1, 0, 0);
INSERT OR IGNORE INTO spoolgc_holders (id, kind, name, live_name, settings, revision, created_at)
  VALUES (1, 'upload', 'spoolgc:uploads', 'spoolgc:uploads', '{}', 0, 0);

INSERT OR IGNORE INTO spoolgc_migrations (version, breaking) VALUES (1, 1);
