CREATE TABLE orders (
    id integer PRIMARY KEY,
    status text NOT NULL,
    total numeric(10, 2) NOT NULL
);
ALTER TABLE orders REPLICA IDENTITY FULL;
INSERT INTO orders VALUES (42, 'placed', 19.99);
