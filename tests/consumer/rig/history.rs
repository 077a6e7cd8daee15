//! Every value that Redis was given, from MONITOR, so that no reader's luck is involved.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::thread::JoinHandle;

use serde_json::Value;

use super::Redis;

/// Each key's rows in turn. `None` is a tombstone.
type Writes = BTreeMap<String, Vec<Option<Value>>>;

pub struct History(JoinHandle<Writes>);

impl History {
    pub fn record(redis: &Redis) -> Self {
        let mut stream = TcpStream::connect(("127.0.0.1", redis.port)).unwrap();
        stream.write_all(b"MONITOR\r\n").unwrap();
        let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
        assert_eq!(lines.next().unwrap(), "+OK");
        Self(std::thread::spawn(move || {
            let mut writes = Writes::new();
            // Scripts write, and so do the clients that have begun a transaction. A test does neither.
            let mut writers = vec!["lua".to_owned()];
            for line in lines.take_while(|line| !line.ends_with(r#""ECHO" "end of history""#)) {
                let Some((origin, command)) = line.split_once("] ") else { continue };
                let client = origin.rsplit(' ').next().unwrap().to_owned();
                if command.starts_with(r#""WATCH""#) {
                    writers.push(client);
                } else if writers.contains(&client)
                    && [r#""MSET""#, r#""SET""#].iter().any(|name| command.starts_with(name))
                {
                    for pair in arguments(&line)[1..]
                        .chunks_exact(2)
                        .filter(|pair| pair[1].starts_with('{'))
                    {
                        let entry: Value = serde_json::from_str(&pair[1]).unwrap();
                        writes
                            .entry(pair[0].clone())
                            .or_default()
                            .push(entry.get("value").cloned());
                    }
                }
            }
            writes
        }))
    }

    /// By id.
    pub fn finish(self, redis: &Redis, prefix: &str) -> Writes {
        redis.run::<()>(&["ECHO", "end of history"]);
        let writes = self.0.join().unwrap().into_iter();
        writes
            .filter_map(|(key, rows)| Some((key.strip_prefix(prefix)?.to_owned(), rows)))
            .collect()
    }

    /// For rows from a `Table`. After a delete, only a later insert may show.
    pub fn assert_only_forward(self, redis: &Redis, prefix: &str) {
        for (id, rows) in self.finish(redis, prefix) {
            let (mut newest, mut is_deleted) = (0, false);
            for row in &rows {
                if let Some(rev) = row.as_ref().map(|row| row["rev"].as_u64().unwrap()) {
                    assert!(
                        rev > newest || rev == newest && !is_deleted,
                        "{id} stepped back: {rows:?}"
                    );
                    newest = rev;
                }
                is_deleted = row.is_none();
            }
        }
    }
}

fn arguments(line: &str) -> Vec<String> {
    let (mut arguments, mut bytes) = (Vec::new(), line.bytes());
    while bytes.any(|byte| byte == b'"') {
        let mut argument = Vec::new();
        while let Some(byte) = bytes.next().filter(|&byte| byte != b'"') {
            argument.push(match (byte == b'\\').then(|| bytes.next().unwrap()) {
                None => byte,
                Some(b'x') => {
                    let digits = [bytes.next().unwrap(), bytes.next().unwrap()];
                    u8::from_str_radix(str::from_utf8(&digits).unwrap(), 16).unwrap()
                }
                Some(escaped) => b"nrtab"
                    .iter()
                    .position(|&code| code == escaped)
                    .map_or(escaped, |at| b"\n\r\t\x07\x08"[at]),
            });
        }
        arguments.push(String::from_utf8(argument).unwrap());
    }
    arguments
}
