//! Checks every write to one Redis server, as `MONITOR` shows it, against the table's history.

use std::collections::{HashMap, HashSet};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, RwLock};
use std::thread::{self, JoinHandle};

use ifnewer::store::Version;

use crate::history::{History, Row, State, Wrong};
use crate::report::{self, Report};
use crate::support::{Redis, eventually};

pub const PREFIX: &str = "chaos:row:v1:";

/// Lines of an id, a space and the key's content. One string is far quicker to receive than many.
const DUMP: &str = "#!lua flags=no-writes,allow-cross-slot-keys
    local lines = {}
    for n, key in ipairs(redis.call('KEYS', ARGV[1] .. '*')) do
        lines[n] = key:sub(#ARGV[1] + 1) .. ' ' .. redis.call('GET', key) .. '\\n'
    end
    return table.concat(lines)";

/// A node of a Cluster refuses for a while after its start.
pub fn dump(node: &Redis) -> String {
    eventually(|| node.try_run(&["EVAL", DUMP, "0", PREFIX]).map_err(|error| error.to_string()))
}

/// The state of each key that the server at `address` holds, unless it does not answer.
pub fn states(address: &str) -> Option<HashMap<usize, State>> {
    let mut connection =
        redis::Client::open(format!("redis://{address}")).ok()?.get_connection().ok()?;
    let held: String = redis::cmd("EVAL").arg(&[DUMP, "0", PREFIX]).query(&mut connection).ok()?;
    let held = held.replace('"', "\\\"");
    Some(held.lines().map(|line| (number(line).unwrap(), state(line))).collect())
}

/// Removes every row and tombstone, as an operator might. No consumer uses this command.
pub fn delete_by_hand(node: &Redis) {
    let script = "#!lua flags=allow-oom,allow-cross-slot-keys
        for _, key in ipairs(redis.call('KEYS', ARGV[1] .. '*')) do redis.call('UNLINK', key) end";
    eventually(|| node.try_run::<()>(&["EVAL", script, "0", PREFIX]).map_err(|it| it.to_string()));
}

/// How far a key has come in its history.
#[derive(Clone, Copy, Default)]
struct Place {
    index: usize,
    /// Its last record was a snapshot row or a bare null, so a repeat cannot be recognised.
    lacks_position: bool,
    version: Option<Version>,
}

struct Tap {
    history: Arc<RwLock<History>>,
    report: Report,
    port: u16,
    /// By id.
    places: Vec<Place>,
    /// The clients that have begun a transaction. A replica's primary is not among them.
    direct_writers: HashSet<String>,
}

/// Starts from what the server holds, and follows it until it is killed.
pub fn attach(node: &Redis, history: Arc<RwLock<History>>, report: Report) -> JoinHandle<()> {
    let mut requests = redis::pipe();
    requests.cmd("READONLY").cmd("EVAL").arg(&[DUMP, "0", PREFIX]).cmd("MONITOR");
    let (mut replies, length): (_, usize) = eventually(|| {
        let mut stream = TcpStream::connect(node.address()).unwrap();
        // Redis serves what arrives together with no other client in between.
        stream.write_all(&requests.get_packed_pipeline()).unwrap();
        let mut replies = BufReader::with_capacity(1 << 18, stream);
        let header = replies.by_ref().lines().nth(1).unwrap().unwrap();
        Ok((replies, header[1..].parse().map_err(|_| header)?))
    });
    let mut held = vec![0; length + 2];
    replies.read_exact(&mut held).unwrap();

    let mut tap = Tap {
        history,
        report,
        port: node.port,
        places: Vec::new(),
        direct_writers: HashSet::new(),
    };
    thread::spawn(move || {
        let held = String::from_utf8_lossy(&held[..length]).replace('"', "\\\"");
        tap.check(held.lines(), "the start");
        let mut line = String::new();
        while replies.read_line(&mut line).is_ok() && line.ends_with('\n') {
            tap.follow(line.trim_end());
            line.clear();
        }
    })
}

impl Tap {
    /// A line is like `+1.5 [0 lua] "SET" "chaos:row:v1:7" "{\"version\":…}"`.
    fn follow(&mut self, line: &str) {
        let Some((origin, command)) = line.split_once('"') else { return };
        let (name, arguments) = command.split_once('"').unwrap();
        let client = origin.split_once('[').map_or("", |(_, client)| client);
        // Each is an id, and all up to the next key.
        let keys = || arguments.split(" \"chaos:row:v1:").skip(1);
        match name {
            // A key that moves here comes as a dump, in which its text stands uncompressed.
            "SET" | "MSET" | "DEL" | "RESTORE-ASKING" => {
                if self.direct_writers.contains(client) {
                    self.check_against_guard(keys());
                }
                let writes = self.check(keys(), origin);
                self.report.count(report::WRITES, writes);
            }
            "MIGRATE" | "UNLINK" => {
                for key in keys() {
                    *place(&mut self.places, number(key).unwrap()) = Place::default();
                }
            }
            "WATCH" => _ = self.direct_writers.insert(client.to_owned()),
            "FLUSHALL" => self.places.clear(),
            _ => {}
        }
    }

    /// Checks that the guard would have taken the writes that have skipped it.
    fn check_against_guard<'a>(&mut self, writes: impl Iterator<Item = &'a str>) {
        for write in writes {
            let Some(version) = version(write) else { continue };
            self.report.count(report::DIRECT_WRITES, 1);
            let stored = place(&mut self.places, number(write).unwrap()).version;
            if stored.is_some_and(|stored| version.is_newer_than(&stored) != Ok(true)) {
                let detail = format_args!("{write:.150} has replaced {stored:?}");
                self.report.violation(report::UNGUARDED, 1, detail);
            }
        }
    }

    fn check<'a>(&mut self, writes: impl Iterator<Item = &'a str>, when: &str) -> usize {
        let (history, mut count) = (self.history.read().unwrap(), 0);
        for write in writes {
            let (id, state) = (number(write).unwrap(), state(write));
            let place = place(&mut self.places, id);
            let Place { index: before, lacks_position, .. } = *place;
            place.version = version(write);
            place.lacks_position = !has_position(write);
            let result = history.advance(id, &mut place.index, state);
            if result == Err(Wrong::SteppedBack) && lacks_position && !place.lacks_position {
                self.report.count(report::UNRECOGNISABLE, 1);
            } else if let Err(wrong) = result {
                let kind =
                    if wrong == Wrong::SteppedBack { report::STEPS_BACK } else { report::INVENTED };
                let (port, real) = (self.port, history.of(id));
                let detail = format_args!(
                    "key {id} went from {:?} to {state:?} on port {port} at {when}: {write:.150}; its history is {real:?}",
                    real.get(before).unwrap_or(&None),
                );
                self.report.violation(kind, 1, detail);
            }
            count += 1;
        }
        count
    }
}

/// The unguarded consumer writes none.
fn version_text(write: &str) -> Option<&str> {
    write.split_once(r#"{\"version\":\""#)?.1.split('\\').next()
}

fn version(write: &str) -> Option<Version> {
    Version::parse(version_text(write)?)
}

/// The 40th character of a version is the kind of its position.
fn has_position(write: &str) -> bool {
    version_text(write).is_none_or(|version| !b"-0".contains(&version.as_bytes()[39]))
}

fn place(places: &mut Vec<Place>, id: usize) -> &mut Place {
    places.resize(places.len().max(id + 1), Place::default());
    &mut places[id]
}

pub fn number<T: std::str::FromStr>(text: &str) -> Option<T> {
    text[..text.find(|digit: char| !digit.is_ascii_digit())?].parse().ok()
}

fn state(write: &str) -> State {
    let row = write.split_once(r#"{\"body\":"#)?.1;
    let stamp = row.rsplit_once(r#"\"stamp\":"#).and_then(|(_, rest)| number(rest));
    Some(Row { stamp: stamp.unwrap_or(0), body: row.strip_prefix(r#"\""#).and_then(number) })
}
