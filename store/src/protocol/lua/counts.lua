-- Adds to the counts in a hash that expires.
--
-- KEYS   the hash.
-- ARGV   its lifetime in ms, and then each field with what is added to it.
need('pexpire', KEYS[1], ARGV[1])
for i = 2, #ARGV, 2 do redis.call('HINCRBY', KEYS[1], ARGV[i], ARGV[i + 1]) end
return redis.call('PEXPIRE', KEYS[1], ARGV[1])
