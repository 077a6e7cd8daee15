//! Finds out which `security.protocol` a broker expects.
//!
//! A broker hangs up on the wrong one, just as it does when it restarts. Only an answer to
//! something that it understands tells the two apart.

use std::io::{Read as _, Write as _};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs as _};
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(1);

/// `SaslHandshake` version 1 for a mechanism with no name. It holds no credentials.
const QUESTION: &[u8] = b"\0\0\0\x0c\0\x11\0\x01ifnw\0\0\0\0";
const UNSUPPORTED_SASL_MECHANISM: u8 = 33;
const ILLEGAL_SASL_STATE: u8 = 34;
const TLS_ALERT: u8 = 21;

/// What is wrong, if some of `brokers` answer and none speaks `protocol`.
pub(crate) fn mismatch(brokers: &str, protocol: &str) -> Option<String> {
    let addresses = brokers.split(',').filter_map(|broker| {
        let broker = broker.rsplit("://").next()?.trim();
        broker.to_socket_addrs().or_else(|_| (broker, 9092).to_socket_addrs()).ok()
    });
    let mut found = None;
    for expected in addresses.flatten().filter_map(protocols_of) {
        if expected.contains(&protocol) {
            return None;
        }
        found = Some(expected.join(" or "));
    }
    Some(format!("security.protocol is {protocol}, but the broker expects {}", found?))
}

fn protocols_of(address: SocketAddr) -> Option<&'static [&'static str]> {
    let mut stream = TcpStream::connect_timeout(&address, TIMEOUT).ok()?;
    stream.set_read_timeout(Some(TIMEOUT)).ok()?;
    stream.write_all(QUESTION).ok()?;
    let mut answer = Vec::new();
    // An alert is shorter, and may be followed by a reset.
    let _ = stream.take(10).read_to_end(&mut answer);
    match answer[..] {
        [TLS_ALERT, 3, ..] => Some(&["SSL", "SASL_SSL"]),
        [0, 0, _, _, b'i', b'f', b'n', b'w', 0, error] => match error {
            UNSUPPORTED_SASL_MECHANISM => Some(&["SASL_PLAINTEXT"]),
            ILLEGAL_SASL_STATE => Some(&["PLAINTEXT"]),
            _ => None,
        },
        _ => None,
    }
}
