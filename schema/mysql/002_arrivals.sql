-- What a call leaves in an application's transaction, so that the books can be done after the commit.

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

-- From here on a row of spoolgc_refs or spoolgc_spool can wait for the books, in two ways:
-- a size of -2 says that it was added and is in no usage figure yet;
-- a lease_token of -2, with the state held, says that its holder has let go of it.
INSERT IGNORE INTO spoolgc_migrations (version, breaking) VALUES (2, 1);
