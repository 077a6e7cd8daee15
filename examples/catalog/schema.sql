CREATE SEQUENCE product_versions;

CREATE TABLE products (
    id bigint PRIMARY KEY,
    name text NOT NULL,
    cents bigint NOT NULL,
    version bigint NOT NULL
);

-- So that a delete carries the row's version.
ALTER TABLE products REPLICA IDENTITY FULL;

-- From a sequence, so that a row which is deleted and made again is newer than its tombstone.
CREATE FUNCTION next_product_version() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.version = nextval('product_versions');
    RETURN NEW;
END $$;

CREATE TRIGGER versioned BEFORE INSERT OR UPDATE ON products
    FOR EACH ROW EXECUTE FUNCTION next_product_version();
