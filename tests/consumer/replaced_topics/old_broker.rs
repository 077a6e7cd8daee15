//! Makes the real broker look like one from before Kafka 2.8, which has no topic ids.

use std::io::{self, Read as _, Write as _};
use std::net::{Shutdown, TcpListener, TcpStream};

use crate::support::service;

/// The keys of `Fetch` and `Metadata`, each with its last version without topic ids.
const LAST_VERSIONS: [(u8, u8); 2] = [(1, 12), (3, 9)];

pub struct OldBroker {
    pub address: String,
}

impl OldBroker {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let broker = TcpStream::connect(service("KAFKA_BROKERS")).unwrap();
                let mut requests = [&client, &broker].map(|stream| stream.try_clone().unwrap());
                std::thread::spawn(move || {
                    let [client, broker] = &mut requests;
                    let _ = io::copy(client, broker);
                    broker.shutdown(Shutdown::Both)
                });
                std::thread::spawn(move || pass_replies(broker, client));
            }
        });
        Self { address }
    }
}

/// Lowers the versions in the first reply, and gives this relay's port wherever the broker's is named.
fn pass_replies(mut broker: TcpStream, mut client: TcpStream) -> io::Result<()> {
    let endpoint = |port: u16| [&b"127.0.0.1"[..], &u32::from(port).to_be_bytes()].concat();
    let real = endpoint(broker.peer_addr()?.port());
    let own = endpoint(client.local_addr()?.port());
    let mut is_first = true;
    loop {
        let mut size = [0; 4];
        broker.read_exact(&mut size)?;
        let mut reply = vec![0; u32::from_be_bytes(size) as usize];
        broker.read_exact(&mut reply)?;
        if std::mem::take(&mut is_first) {
            lower_versions(&mut reply);
        }
        while let Some(at) = memchr::memmem::find(&reply, &real) {
            reply[at..at + own.len()].copy_from_slice(&own);
        }
        client.write_all(&[&size[..], &reply].concat())?;
    }
}

/// After the correlation id and the error code come a count, and seven bytes for each request.
fn lower_versions(reply: &mut [u8]) {
    let count = usize::from(reply[6]) - 1;
    for range in reply[7..].chunks_exact_mut(7).take(count) {
        if let Some(&(_, last)) = LAST_VERSIONS.iter().find(|(key, _)| range[..2] == [0, *key]) {
            range[5] = last;
        }
    }
}
