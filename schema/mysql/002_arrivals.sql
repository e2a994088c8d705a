-- What a call leaves in an application's transaction, shared parts, and the stories of tracked messages.

-- A message that is not yet routed, or something else that is still to be done. It lasts a moment.
CREATE TABLE IF NOT EXISTS spoolgc_arrivals (
  id BINARY(16) NOT NULL,          -- UUIDv7, which gives the order; of a message, its id
  kind VARBINARY(32) NOT NULL,     -- message, unwanted, said, references, replay or nothing
  ticket BINARY(16),               -- the row that says whether its call was finished; its own id until then, and then NULL
  created_at BIGINT NOT NULL,      -- when it arrived
  topic VARBINARY(255) NOT NULL,   -- where it was published
  row_size INT NOT NULL,           -- bytes of header, properties and data
  header MEDIUMBLOB NOT NULL,      -- JSON: the list of parts, the keys and times; or what is to be done
  properties MEDIUMBLOB NOT NULL,  -- JSON: the publisher's properties
  data MEDIUMBLOB NOT NULL,        -- all parts, one after another, unless they are in spoolgc_parts already
  PRIMARY KEY (id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- What is kept of a tracked message, also after it is purged.
CREATE TABLE IF NOT EXISTS spoolgc_stories (
  message_id BINARY(16) NOT NULL, -- the message
  topic VARBINARY(255) NOT NULL,  -- where it was published
  created_at BIGINT NOT NULL,     -- when
  size BIGINT NOT NULL,           -- bytes of the message
  properties MEDIUMBLOB NOT NULL, -- JSON: those that its topic tracks
  holders MEDIUMBLOB NOT NULL,    -- JSON: the ids of the holders that it was routed to
  weight INT NOT NULL,            -- about how many bytes this row, its keys and its events take
  kept_for BIGINT NOT NULL,       -- how long the story outlasts its last event
  due_at BIGINT NOT NULL,         -- when the collector next looks at it
  PRIMARY KEY (message_id),
  KEY spoolgc_stories_by_due (due_at)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- A tracked property of a message: an index of the stories.
CREATE TABLE IF NOT EXISTS spoolgc_story_keys (
  key_hash BINARY(16) NOT NULL,   -- the start of the SHA-256 of the property's name and value
  message_id BINARY(16) NOT NULL, -- the message
  PRIMARY KEY (key_hash, message_id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- Something that happened to a batch of tracked messages, which were published in the same 256 ms.
CREATE TABLE IF NOT EXISTS spoolgc_story_events (
  lowest_id BINARY(16) NOT NULL,  -- no id in the batch is lower
  id BINARY(16) NOT NULL,         -- UUIDv7, which orders the events of one millisecond
  highest_id BINARY(16) NOT NULL, -- no id in the batch is higher
  kind VARBINARY(255) NOT NULL,   -- what happened, such as delivered, failed or acknowledged
  holder_id INT NOT NULL,         -- for which holder
  occurred_at BIGINT NOT NULL,    -- when
  error BLOB,                     -- why an attempt failed
  ids MEDIUMBLOB NOT NULL,        -- the ids, 16 bytes each, in order
  PRIMARY KEY (lowest_id, id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- One message using a part that came with another. It is to a part what a reference is to a message.
CREATE TABLE IF NOT EXISTS spoolgc_shares (
  origin_id BINARY(16) NOT NULL,  -- the message under whose id spoolgc_parts has the bytes
  part_no SMALLINT NOT NULL,      -- the part's place in that message's list
  message_id BINARY(16) NOT NULL, -- the message that shares it
  size BIGINT NOT NULL,           -- bytes of the part
  PRIMARY KEY (origin_id, part_no, message_id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- A part whose own message has been purged, and whose bytes are still in spoolgc_parts.
CREATE TABLE IF NOT EXISTS spoolgc_detached_parts (
  origin_id BINARY(16) NOT NULL, -- the purged message
  part_no SMALLINT NOT NULL,     -- the part's place in its list
  size BIGINT NOT NULL,          -- bytes of the part
  PRIMARY KEY (origin_id, part_no)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- In spoolgc_holders, an archive is a hold that has a topic.
-- The folder of an archive. The row outlasts the archive's removal, so that its messages can still be found.
CREATE TABLE IF NOT EXISTS spoolgc_archives (
  id VARBINARY(255) NOT NULL,       -- the id in the folder's marker
  holder_id INT NOT NULL,           -- the holder that writes there, or last did
  in_use TINYINT NOT NULL,          -- 0 once that holder is removed, or writes elsewhere
  folder BLOB NOT NULL,             -- its absolute path
  keep_for BIGINT,                  -- how long a segment is kept; NULL is for ever
  last_segment BIGINT NOT NULL,     -- the highest number that was recorded
  segments BIGINT NOT NULL,         -- how many rows it has in spoolgc_segments
  messages BIGINT NOT NULL,         -- messages in those
  bytes BIGINT NOT NULL,            -- their size
  sealed_at BIGINT NOT NULL,        -- when the newest segment was written; 0 if none was
  verified_through BIGINT NOT NULL, -- the segment after which verifying goes on
  verified_at BIGINT NOT NULL,      -- when it last did
  run_token BIGINT NOT NULL,        -- names the run that is at work, so that others do not repeat it
  run_until BIGINT NOT NULL,        -- when that run counts as dead
  failure BLOB,                     -- why the last run failed
  failing_since BIGINT,             -- when the first run in a row failed
  PRIMARY KEY (id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- A segment of an archive. The messages in it have no rows.
CREATE TABLE IF NOT EXISTS spoolgc_segments (
  archive_id VARBINARY(255) NOT NULL, -- the id in the folder's marker
  segment_no BIGINT NOT NULL,         -- its number in the folder
  lowest_id BINARY(16) NOT NULL,      -- no id in it is lower
  highest_id BINARY(16) NOT NULL,     -- no id in it is higher
  messages BIGINT NOT NULL,           -- how many it has
  bytes BIGINT NOT NULL,              -- their size
  state VARBINARY(255) NOT NULL,      -- sound, damaged, or lost once an operator has accepted the damage
  damage BLOB,                        -- what is wrong with it
  PRIMARY KEY (archive_id, segment_no),
  KEY spoolgc_segments_by_state (state),
  KEY spoolgc_segments_by_id (highest_id, lowest_id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- A delivery that has a priority: an index of refs that costs the others nothing.
CREATE TABLE IF NOT EXISTS spoolgc_priorities (
  message_id BINARY(16) NOT NULL, -- the message
  holder_id INT NOT NULL,         -- the subscription
  priority TINYINT NOT NULL,      -- from 1 to 9, the most urgent
  due_at BIGINT NOT NULL,         -- when a claim next looks at it
  PRIMARY KEY (message_id, holder_id),
  KEY spoolgc_priorities_by_due (holder_id, priority, due_at, message_id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- What a subscription with a rate limit has delivered lately.
CREATE TABLE IF NOT EXISTS spoolgc_rates (
  holder_id INT NOT NULL,     -- the subscription
  grants MEDIUMBLOB NOT NULL, -- JSON: [when they stop counting, deliveries] for each hundredth of the period
  PRIMARY KEY (holder_id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- What a subscription last did.
CREATE TABLE IF NOT EXISTS spoolgc_activity (
  holder_id INT NOT NULL,          -- the subscription
  acknowledged_at BIGINT NOT NULL, -- when it last acknowledged a message
  PRIMARY KEY (holder_id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = ascii;

-- Earlier acknowledgements were not recorded, so no subscription counts as idle from before this time.
INSERT IGNORE INTO spoolgc_notes (name, written_at, data)
SELECT 'upgraded', TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000, '{}'
FROM spoolgc_holders WHERE kind = 'subscription' LIMIT 1;

-- In spoolgc_spool.parts, the body's entry may end in the message's delay, position and cancellations.
-- A shared part's entry in spoolgc_spool.parts ends in its origin and its place there, and spoolgc_spool.size leaves it out.
-- A row of spoolgc_refs whose holder_id is negative is a pin: it keeps a plain purge from a message that is involved in sharing.
-- In spoolgc_refs, 2 is added to is_local if the message is tracked, and 4 times its priority.
-- spoolgc_reader_slots also serves a subscription with a limit of concurrency, under its name.
-- From here on a row of spoolgc_refs or spoolgc_spool can wait for the books, in two ways:
-- a size of -2 says that it was added and is in no usage figure yet;
-- a lease_token of -2, with the state held, says that its holder has let go of it.
INSERT IGNORE INTO spoolgc_migrations (version, breaking) VALUES (2, 1);
