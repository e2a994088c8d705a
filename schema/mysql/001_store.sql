-- The message store and its collector. Times are milliseconds since 1970 by the database's clock.
-- Text is UTF-8 in binary columns, so that it compares byte for byte under any character set.

-- A migration that has been applied.
CREATE TABLE IF NOT EXISTS spoolgc_migrations (
  version INT NOT NULL,      -- the number in its file name
  breaking TINYINT NOT NULL, -- 1 if a program that does not know it must refuse the store
  PRIMARY KEY (version)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- The store itself, in one row.
CREATE TABLE IF NOT EXISTS spoolgc_store (
  singleton TINYINT NOT NULL,   -- always 1
  id BINARY(16) NOT NULL,       -- tells this store from others, when a caller brings a connection
  settings MEDIUMBLOB NOT NULL, -- JSON: limits that apply to the whole store
  repairs BIGINT NOT NULL DEFAULT 0, -- rises with each repair, so that two never mend the same damage
  copy MEDIUMBLOB, -- JSON: the source and checksums of a copy into this store, if there was one
  PRIMARY KEY (singleton)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- A topic that has been declared. Topics need no row to be used.
CREATE TABLE IF NOT EXISTS spoolgc_topics (
  name VARBINARY(255) NOT NULL, -- what publishers call it
  settings MEDIUMBLOB NOT NULL, -- JSON: its policies
  revision INT NOT NULL,        -- rises with each change, to tell the newer of two reads
  PRIMARY KEY (name)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- Something that keeps messages. Rows are never deleted, so an id is never reused.
CREATE TABLE IF NOT EXISTS spoolgc_holders (
  id INT NOT NULL AUTO_INCREMENT,        -- what references name
  kind ENUM('subscription', 'hold', 'retention', 'upload') NOT NULL, -- subscription, hold, retention or upload
  name VARBINARY(300) NOT NULL,          -- what people call it
  live_name VARBINARY(300),              -- the name until the holder is removed, then NULL, which frees it
  topic VARBINARY(255),                  -- whose new messages it gets; NULL for a hold, and once removed
  settings MEDIUMBLOB NOT NULL,          -- JSON: filter, lease, retries and threshold
  revision INT NOT NULL,                 -- rises with each change, to tell the newer of two reads
  replaying TINYINT NOT NULL DEFAULT 0,  -- 1 until a new subscription has been given the retained messages
  paused TINYINT NOT NULL DEFAULT 0, -- 1 while it is to deliver nothing
  in_sequence TINYINT NOT NULL DEFAULT 0, -- 1 if all its messages stand in one line, for an activation with one reader
  created_at BIGINT NOT NULL,            -- when it was made
  PRIMARY KEY (id),
  UNIQUE KEY spoolgc_holders_by_name (live_name, kind),
  KEY spoolgc_holders_by_topic (topic)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- A message. It has no other index, so that deleting one is cheap.
CREATE TABLE IF NOT EXISTS spoolgc_spool (
  id BINARY(16) NOT NULL,                -- UUIDv7, from the publisher's clock
  state ENUM('stored', 'uploading', 'deleting') NOT NULL, -- stored, uploading or deleting; readers see only stored
  topic VARBINARY(255) NOT NULL,         -- where it was published
  size BIGINT NOT NULL,                  -- bytes of all its parts
  row_size INT NOT NULL DEFAULT 0,       -- bytes of properties and parts here, which weigh on a purge too
  created_at BIGINT NOT NULL,            -- when it was published
  revision BIGINT NOT NULL DEFAULT 0,    -- rises with each new reference, so that it conflicts with a purge
  ordering_key VARBINARY(255),           -- messages that share it are delivered one at a time
  properties MEDIUMBLOB NOT NULL,        -- JSON: the publisher's properties
  parts MEDIUMBLOB NOT NULL,             -- JSON: [size, content type, name] of each part; the first is the body
  PRIMARY KEY (id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- A fragment of one of a message's parts.
CREATE TABLE IF NOT EXISTS spoolgc_parts (
  message_id BINARY(16) NOT NULL, -- the message
  part_no SMALLINT NOT NULL,      -- the part's place in the message's list, from 0
  fragment_no INT NOT NULL,       -- the fragment's place in the part, from 0
  data MEDIUMBLOB NOT NULL,       -- 256 KiB, or what is left of the part
  PRIMARY KEY (message_id, part_no, fragment_no)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- One holder keeping one message. For a subscription it is also the entry in its queue.
CREATE TABLE IF NOT EXISTS spoolgc_refs (
  message_id BINARY(16) NOT NULL,        -- the message
  holder_id INT NOT NULL,                -- the holder
  state ENUM('queued', 'parked', 'suspended', 'held') NOT NULL, -- queued, parked (behind its ordering key), suspended or held
  available_at BIGINT NOT NULL,          -- queued, parked: when it may be delivered; otherwise since when it is so
  is_local TINYINT NOT NULL,             -- 1 if the logs do not count it, so that its release nominates the message
  size BIGINT NOT NULL,                  -- the message's size, so that a release need not read the spool
  created_at BIGINT NOT NULL,            -- when the holder got it
  attempts INT NOT NULL DEFAULT 0,       -- how often it has been delivered
  lease_token BIGINT NOT NULL DEFAULT 0, -- names the one delivery that may acknowledge; 0, not NULL, so that leasing grows no row
  expires_at BIGINT,                     -- when it is released unasked
  ordering_key VARBINARY(255),           -- the message's ordering key
  line_position BIGINT,                  -- its place among those with that key
  last_error BLOB,                       -- why the last attempt failed
  PRIMARY KEY (message_id, holder_id),
  KEY spoolgc_refs_by_holder (holder_id, state, available_at, message_id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- A change of count for a batch of messages. The key keeps a message's changes close together.
CREATE TABLE IF NOT EXISTS spoolgc_refcount_log_1 (
  lowest_id BINARY(16) NOT NULL,  -- no id in the batch is lower
  nonce BIGINT NOT NULL,          -- random, so that rows with the same lowest id differ
  highest_id BINARY(16) NOT NULL, -- no id in the batch is higher
  delta INT NOT NULL,             -- what is added to the count of each message
  id_count INT NOT NULL,          -- how many ids there are
  ids MEDIUMBLOB NOT NULL,        -- the ids, 16 bytes each, in order
  PRIMARY KEY (lowest_id, nonce)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- The other log. Writers append to one while the collector folds the other.
CREATE TABLE IF NOT EXISTS spoolgc_refcount_log_2 (
  lowest_id BINARY(16) NOT NULL,  -- no id in the batch is lower
  nonce BIGINT NOT NULL,          -- random, so that rows with the same lowest id differ
  highest_id BINARY(16) NOT NULL, -- no id in the batch is higher
  delta INT NOT NULL,             -- what is added to the count of each message
  id_count INT NOT NULL,          -- how many ids there are
  ids MEDIUMBLOB NOT NULL,        -- the ids, 16 bytes each, in order
  PRIMARY KEY (lowest_id, nonce)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- Which log writers append to, in one row. A stale reading is harmless.
CREATE TABLE IF NOT EXISTS spoolgc_active_refcount_log (
  singleton TINYINT NOT NULL, -- always 1
  log_no TINYINT NOT NULL,    -- 1 or 2
  PRIMARY KEY (singleton)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- A message's folded count.
CREATE TABLE IF NOT EXISTS spoolgc_refcount_totals (
  message_id BINARY(16) NOT NULL, -- the message
  total INT NOT NULL,             -- the sum of its folded changes; below 0 while a release is ahead of its hold
  last_log TINYINT NOT NULL,      -- the log that last changed it
  PRIMARY KEY (message_id),
  KEY spoolgc_totals_by_total (total, message_id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- A batch of messages that look free. Purge checks each against refs.
CREATE TABLE IF NOT EXISTS spoolgc_zero_sum (
  lowest_id BINARY(16) NOT NULL,  -- no id in the batch is lower
  nonce BIGINT NOT NULL,          -- random, so that rows with the same lowest id differ
  highest_id BINARY(16) NOT NULL, -- no id in the batch is higher
  id_count INT NOT NULL,          -- how many ids there are
  ids MEDIUMBLOB NOT NULL,        -- the ids, 16 bytes each, in order
  PRIMARY KEY (lowest_id, nonce)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- Changes to the usage figures that one transaction made.
CREATE TABLE IF NOT EXISTS spoolgc_usage_log (
  id BINARY(16) NOT NULL,      -- UUIDv7
  changes MEDIUMBLOB NOT NULL, -- JSON: [holder id, messages, bytes, expired] for each holder
  PRIMARY KEY (id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- The folded usage figures of a holder.
CREATE TABLE IF NOT EXISTS spoolgc_usage_totals (
  holder_id INT NOT NULL,   -- the holder; 0 for the whole store, -1 for all that was ever purged
  messages BIGINT NOT NULL, -- messages kept
  bytes BIGINT NOT NULL,    -- their size
  expired BIGINT NOT NULL,  -- references ever released by expiry
  PRIMARY KEY (holder_id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- A reference that expires: an index of refs that costs the others nothing.
CREATE TABLE IF NOT EXISTS spoolgc_deadlines (
  expires_at BIGINT NOT NULL,     -- when it is released
  message_id BINARY(16) NOT NULL, -- the message
  holder_id INT NOT NULL,         -- the holder
  PRIMARY KEY (expires_at, message_id, holder_id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- A reference with an ordering key: an index of refs that costs the others nothing.
CREATE TABLE IF NOT EXISTS spoolgc_order_lines (
  holder_id INT NOT NULL,               -- the subscription
  ordering_key VARBINARY(255) NOT NULL, -- the line that it stands in
  line_position BIGINT NOT NULL,        -- its place there
  message_id BINARY(16) NOT NULL,       -- the message
  PRIMARY KEY (holder_id, ordering_key, line_position, message_id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- The one message of an ordering key that may be delivered now.
CREATE TABLE IF NOT EXISTS spoolgc_order_turns (
  holder_id INT NOT NULL,               -- the subscription
  ordering_key VARBINARY(255) NOT NULL, -- the line
  message_id BINARY(16) NOT NULL,       -- whose turn it is
  PRIMARY KEY (holder_id, ordering_key)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- Ordering keys whose line has changed, so that the next turn may be due.
CREATE TABLE IF NOT EXISTS spoolgc_order_wakes (
  holder_id INT NOT NULL,            -- the subscription
  id BINARY(16) NOT NULL,            -- UUIDv7
  ordering_keys MEDIUMBLOB NOT NULL, -- JSON: the keys
  PRIMARY KEY (holder_id, id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- A publish that must not happen twice. It outlasts its message.
CREATE TABLE IF NOT EXISTS spoolgc_idempotency_keys (
  topic VARBINARY(255) NOT NULL,         -- where it was published
  idempotency_key VARBINARY(255) NOT NULL, -- the publisher's key
  message_id BINARY(16) NOT NULL,        -- the id that the first publish returned
  expires_at BIGINT NOT NULL,            -- when the key may be used again
  PRIMARY KEY (topic, idempotency_key),
  KEY spoolgc_idempotency_by_expiry (expires_at)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- The lease of the daemon that runs the jobs, in one row.
CREATE TABLE IF NOT EXISTS spoolgc_store_owner (
  singleton TINYINT NOT NULL,  -- always 1
  engine_id VARBINARY(255),    -- the daemon's name, which lasts across restarts
  incarnation_id BINARY(16),   -- new at each start of a daemon
  acquired_at BIGINT NOT NULL, -- when this incarnation became the owner
  expires_at BIGINT NOT NULL,  -- when another may take over
  PRIMARY KEY (singleton)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- A recent run of a job.
CREATE TABLE IF NOT EXISTS spoolgc_job_runs (
  job VARBINARY(255) NOT NULL,       -- the job's name
  started_at BIGINT NOT NULL,        -- when it began
  id BINARY(16) NOT NULL,            -- UUIDv7
  duration BIGINT NOT NULL,          -- milliseconds that it took
  engine_id VARBINARY(255) NOT NULL, -- who ran it
  figures MEDIUMBLOB NOT NULL,       -- JSON: what it did
  error BLOB,                        -- why it failed
  PRIMARY KEY (job, started_at, id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- What a daemon has left for reports: its heartbeat, its last sample, its last check.
CREATE TABLE IF NOT EXISTS spoolgc_notes (
  name VARBINARY(255) NOT NULL, -- which of those it is
  written_at BIGINT NOT NULL,   -- when it was last written
  data MEDIUMBLOB NOT NULL,     -- JSON: its value
  PRIMARY KEY (name)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- The usage figures at one time in the last day, for the dashboard's charts.
CREATE TABLE IF NOT EXISTS spoolgc_history (
  taken_at BIGINT NOT NULL,        -- when, rounded down to 10 seconds
  stored_messages BIGINT NOT NULL, -- messages in the store
  stored_bytes BIGINT NOT NULL,    -- their size
  purged_messages BIGINT NOT NULL, -- messages ever deleted
  purged_bytes BIGINT NOT NULL,    -- their size
  PRIMARY KEY (taken_at)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- A message sent from SQL, until the daemon moves it. Its columns are wide, so that none is ever cut short.
CREATE TABLE IF NOT EXISTS spoolgc_inbox (
  id BIGINT NOT NULL AUTO_INCREMENT,     -- gives the order
  topic MEDIUMTEXT CHARACTER SET utf8mb4, -- where to publish it; call:NAME for a registered procedure
  body LONGBLOB,                         -- its bytes; NULL is empty
  content_type MEDIUMTEXT CHARACTER SET utf8mb4, -- the body's content type
  properties MEDIUMTEXT CHARACTER SET utf8mb4, -- a JSON object
  ordering_key MEDIUMTEXT CHARACTER SET utf8mb4, -- messages that share it are delivered one at a time
  idempotency_key MEDIUMTEXT CHARACTER SET utf8mb4, -- a second row with it publishes nothing
  conversation MEDIUMTEXT CHARACTER SET utf8mb4, -- in place of a topic: the handle of the side that sends
  message_type MEDIUMTEXT CHARACTER SET utf8mb4, -- for a conversation: the type, spoolgc:end or spoolgc:error
  PRIMARY KEY (id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- A row of the inbox that could not be routed or validated.
CREATE TABLE IF NOT EXISTS spoolgc_inbox_rejects (
  id BIGINT NOT NULL AUTO_INCREMENT,     -- what an operator calls it
  topic MEDIUMTEXT CHARACTER SET utf8mb4, -- where to publish it; call:NAME for a registered procedure
  body LONGBLOB,                         -- its bytes; NULL is empty
  content_type MEDIUMTEXT CHARACTER SET utf8mb4, -- the body's content type
  properties MEDIUMTEXT CHARACTER SET utf8mb4, -- a JSON object
  ordering_key MEDIUMTEXT CHARACTER SET utf8mb4, -- messages that share it are delivered one at a time
  idempotency_key MEDIUMTEXT CHARACTER SET utf8mb4, -- a second row with it publishes nothing
  conversation MEDIUMTEXT CHARACTER SET utf8mb4, -- in place of a topic: the handle of the side that sends
  message_type MEDIUMTEXT CHARACTER SET utf8mb4, -- for a conversation: the type, spoolgc:end or spoolgc:error
  rejected_at BIGINT NOT NULL,           -- when
  error BLOB NOT NULL,                   -- why
  PRIMARY KEY (id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- Something declared to the broker.
CREATE TABLE IF NOT EXISTS spoolgc_catalogue (
  kind VARBINARY(255) NOT NULL,   -- switch, type, contract, service, route or activation
  name VARBINARY(255) NOT NULL,   -- what people call it
  definition MEDIUMBLOB NOT NULL, -- JSON: what it says
  PRIMARY KEY (kind, name)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- Room for one call of an activation at a time.
CREATE TABLE IF NOT EXISTS spoolgc_reader_slots (
  activation VARBINARY(255) NOT NULL, -- its name
  slot INT NOT NULL,                  -- from 0
  message_id BINARY(16),              -- the delivery that last had it
  holder_id INT,                      -- that delivery's subscription
  lease_token BIGINT,                 -- the slot is taken while this lease stands
  PRIMARY KEY (activation, slot)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- One side of a conversation.
CREATE TABLE IF NOT EXISTS spoolgc_conversations (
  handle BINARY(16) NOT NULL,            -- even for the initiator; the other side's differs in the last bit
  service VARBINARY(255) NOT NULL,       -- whose side it is
  far_service VARBINARY(255) NOT NULL,   -- the other side's
  contract VARBINARY(255) NOT NULL,      -- who may send what
  is_remote TINYINT NOT NULL,            -- 1 if the other side is in another store
  sent BIGINT NOT NULL DEFAULT 0,        -- the number of the last message sent
  received BIGINT NOT NULL DEFAULT 0,    -- the number of the last that arrived
  closed TINYINT NOT NULL DEFAULT 0,     -- 1 once this side has ended
  far_closed TINYINT NOT NULL DEFAULT 0, -- 1 once the other side's end has arrived
  created_at BIGINT NOT NULL,            -- when it began here
  expires_at BIGINT NOT NULL,            -- when it times out
  due_at BIGINT NOT NULL,                -- when the collector next looks at it
  PRIMARY KEY (handle),
  KEY spoolgc_conversations_by_due (due_at, handle)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- A recent failure in the broker.
CREATE TABLE IF NOT EXISTS spoolgc_events (
  occurred_at BIGINT NOT NULL,    -- when
  id BINARY(16) NOT NULL,         -- UUIDv7
  source VARBINARY(300) NOT NULL, -- the subscription, or inbox
  procedure_name VARBINARY(300),  -- what was called
  message_id BINARY(16),          -- the message
  error_number INT,               -- MySQL's
  sql_state VARBINARY(255),       -- MySQL's, or SQLite's result code
  error BLOB NOT NULL,            -- its text
  PRIMARY KEY (occurred_at, id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

INSERT IGNORE INTO spoolgc_store (singleton, id, settings) VALUES (1, UNHEX(REPLACE(UUID(), '-', '')), '{}');
INSERT IGNORE INTO spoolgc_active_refcount_log (singleton, log_no) VALUES (1, 1);
INSERT IGNORE INTO spoolgc_store_owner (singleton, acquired_at, expires_at) VALUES (1, 0, 0);
INSERT IGNORE INTO spoolgc_holders (id, kind, name, live_name, settings, revision, created_at)
  VALUES (1, 'upload', 'spoolgc:uploads', 'spoolgc:uploads', '{}', 0, 0);

INSERT IGNORE INTO spoolgc_migrations (version, breaking) VALUES (1, 1);
