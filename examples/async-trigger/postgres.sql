CREATE TABLE orders (id integer PRIMARY KEY, customer text NOT NULL);
CREATE TABLE invoices (order_id integer PRIMARY KEY, made_at timestamptz NOT NULL);

-- The slow work. It must not commit: the daemon does that, together with the acknowledgement.
CREATE PROCEDURE make_invoice(order_id integer) LANGUAGE plpgsql AS $$
BEGIN
  PERFORM pg_sleep(2);
  INSERT INTO invoices VALUES (order_id, clock_timestamp());
END $$;

-- The trigger only queues the call, in the INSERT's own transaction.
CREATE FUNCTION queue_invoice() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM spoolgc_call('make_invoice', jsonb_build_object('order_id', NEW.id));
  RETURN NULL;
END $$;

CREATE TRIGGER order_placed AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION queue_invoice();
