CREATE TABLE orders (id INT PRIMARY KEY, customer VARCHAR(100) NOT NULL);
CREATE TABLE invoices (order_id INT PRIMARY KEY, made_at DATETIME(3) NOT NULL);

DELIMITER //

-- The slow work. It must not commit: the daemon does that, together with the acknowledgement.
CREATE PROCEDURE make_invoice(order_id INT)
BEGIN
  DO SLEEP(2);
  INSERT INTO invoices VALUES (order_id, NOW(3));
END//

-- The trigger only queues the call, in the INSERT's own transaction.
CREATE TRIGGER order_placed AFTER INSERT ON orders FOR EACH ROW
  CALL spoolgc_call('make_invoice', JSON_OBJECT('order_id', NEW.id))//
